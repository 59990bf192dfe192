"""The right answers for windows of history."""
