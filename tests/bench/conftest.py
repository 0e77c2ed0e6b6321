import sys
from types import SimpleNamespace

import pytest

from kgen import cli
from kgen.bench import probes
from tests.bench.cards import EmulatedCard


@pytest.fixture
def card(monkeypatch):
    """The card that the commands open. By its clock, a copy moves 4,096 bytes in a microsecond."""
    card = EmulatedCard()
    monkeypatch.setattr("kgen.bench.card.open_card", lambda command: card)
    monkeypatch.setattr(probes, "COPIED_BYTES", 20480)
    # So that small arrays repeat, and are read in pieces, as large ones are.
    monkeypatch.setattr("kgen.bench.data.PERIOD", 53)
    monkeypatch.setattr("kgen.bench.stand._PIECE_BYTES", 256)
    monkeypatch.setattr("kgen.tune.candidates._WORTH_PROCESSES", 99)  # Other processes would lack a test's patches.
    return card


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, where the card is."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kgen", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
