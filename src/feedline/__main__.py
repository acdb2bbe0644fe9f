"""`python -m feedline`."""

from feedline.cli import app

if __name__ == "__main__":
    app(prog_name="feedline")
