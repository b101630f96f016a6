"""What users call. Each verb composes the layers below."""
