"""The paths of the chat routes. Their scope, their limits and the form of their errors go by these."""

COMPLETIONS, RESPONSES, MODELS = "/v1/chat/completions", "/v1/responses", "/v1/models"
MESSAGES, COUNT_TOKENS = "/v1/messages", "/v1/messages/count_tokens"

POSTED = COMPLETIONS, RESPONSES, MESSAGES, COUNT_TOKENS
"""These take a whole conversation, and change no session."""
OPENAI_PREFIXES, ANTHROPIC_PREFIX = ("/v1/chat/", MODELS, RESPONSES), MESSAGES
