def test_the_demo_catches_the_booking_over_the_ceiling_whatever_redis_is_configured(project, monkeypatch):
    monkeypatch.setenv("TOKENFLOOR_REDIS_URL", "not an address")
    report = project.text("demo")
    assert "turn 9: book_flight price 610 is above 600" in report
    assert "stand-in" in report and "0 errored" in report
    assert not project.provider.books.calls
