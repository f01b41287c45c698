"""What leaves the stage: JSON views, metrics and verdict spans."""
