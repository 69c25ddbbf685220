"""Why a model gave a score: Shapley values and Grad-CAM."""
