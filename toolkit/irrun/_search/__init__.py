"""The search for culprits, and what it hands back."""
