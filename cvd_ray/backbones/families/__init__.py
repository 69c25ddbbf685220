"""Each subclass of `Backbone` in this folder is a family. None imports an engine at the top."""
