"""TFLite models, to be looked at: irrun does not run them."""
