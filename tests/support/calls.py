def count_calls(monkeypatch, owner, name):
    """Gives a list that gains the positional arguments of each call."""
    calls, original = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls
