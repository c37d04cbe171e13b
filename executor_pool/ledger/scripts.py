from pathlib import Path

from planner_client.protocol.scripts import Script

_FOLDER = Path(__file__).parent / "lua"

PUBLISH = Script("publish", _FOLDER)
CLAIM = Script("claim", _FOLDER)
FINISH = Script("finish", _FOLDER)
UPKEEP = Script("upkeep", _FOLDER)
DECIDE = Script("decide", _FOLDER)
STEER = Script("steer", _FOLDER)
REFUSE = Script("refuse", _FOLDER)
READ = Script("read", _FOLDER)
STATUS = Script("status", _FOLDER)
SIFT = Script("sift", _FOLDER)
VITALS = Script("vitals", _FOLDER)
NOTE = Script("note", _FOLDER)
