"""Where a NaN or an overflow starts, and which ops cannot stand a narrow float."""
