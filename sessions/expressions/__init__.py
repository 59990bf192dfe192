"""The expression language: arithmetic on a session's bars and answers, which needs no model."""
