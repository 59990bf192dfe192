"""How a chat's reply is written in each protocol, whole and streamed."""
