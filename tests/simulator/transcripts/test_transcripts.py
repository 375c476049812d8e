import pytest

from tests.simulator.transcripts.scenes import SCENES, path_of, tell


@pytest.mark.parametrize("scene", SCENES)
def test_a_transcript_shows_what_the_protocol_does(scene):
    advice = "if the change is meant, run: python -m tests.simulator.transcripts"
    assert tell(scene).splitlines() == path_of(scene).read_text().splitlines(), advice
