"""Why a model gave a score: Shapley values and saliency maps."""
