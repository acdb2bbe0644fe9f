"""Stream the files you already have into training and inference."""
