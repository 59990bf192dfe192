"""How fast an agent's turns are answered, on generated traces of tool calls."""
