"""What the SDK and the stage agree on: the vocabulary and the receipt."""
