def spy(monkeypatch, owner, name):
    """The last argument of each call of a function, from here on."""
    seen, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: seen.append(given[-1]) or function(*given))
    return seen
