"""`step`: a run that can be walked op by op."""
