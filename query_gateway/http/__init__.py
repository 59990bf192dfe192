"""What a request passes before its route: the server, access control and limits."""
