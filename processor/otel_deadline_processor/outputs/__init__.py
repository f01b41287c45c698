"""What leaves the stage: JSON views, text for the page and the terminal, metrics and verdict spans."""
