"""Write the transcripts anew: python -m tests.simulator.transcripts"""

from tests.simulator.transcripts.scenes import SCENES, path_of, tell

for scene in SCENES:
    path_of(scene).write_text(tell(scene))
