"""The shared nouns: records, profiles, queries, answers and errors."""
