"""What a recipe can do to its rows."""
