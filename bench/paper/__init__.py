"""The paper's table and figures, measured again."""
