"""An agent answers a room on a real Synapse, once a message, across restarts and crashes."""

import signal

import pytest

from harness import wheel
from harness.lab import wait_for
from harness.node import Node
from harness.synapse import User, start_synapse

# It notes each task, and holds `slow` until the file `go` exists.
SCRIPT = """
read -r task; echo "$task" >>asked
while [ "$task" = slow ] && [ ! -e go ]; do sleep 0.05; done
echo "re: $task"
"""


class Room:
    """A room with Ann in it, and a node whose bot has been invited."""

    def __init__(self, lab, **server):
        url = self.url = start_synapse(lab, **server)
        self.ann, self.bot = User(lab, url, "ann"), User(lab, url, "bot")
        self.id = self.ann.post("/createRoom", invite=[self.bot.id], room_version="12")["room_id"]
        self.folder = lab.folder("agent")
        (self.folder / "asked").touch()
        matrix = {
            "homeserver_url": url,
            "access_token": self.bot.token,
            "user_id": self.bot.id,
            "room_ids": [self.id],
            "agent": "helper",
        }
        helper = {"command": "sh", "args": ["-c", SCRIPT], "cwd": str(self.folder)}
        bridges = [
            {"name": "chat", "type": "matrix_event", "config": matrix},
            {"name": "helper", "type": "command", "config": helper},
        ]
        self.node = Node(lab, {"bridges": bridges})

    def join(self):
        self.bot.post(f"/rooms/{self.id}/join")

    def say(self, text, **more):
        return self.ann.say(self.id, text, **more)

    def asked(self):
        return (self.folder / "asked").read_text().splitlines()

    def answers(self, until):
        """All that the bot has said, once that includes `until`."""

        def said():
            bodies = [content["body"] for content in self.ann.heard_from(self.id, self.bot)]
            return until in bodies and bodies

        return wait_for(said, until)


@pytest.mark.timeout(1200)  # It may be the first to need the wheel.
def test_each_message_is_answered_once(lab):
    room = Room(lab)
    assert ":" not in room.id
    room.say("before the bot joined")
    room.join()
    first = room.say("first")
    assert room.answers("re: first") == ["re: first"]
    [answer] = room.ann.heard_from(room.id, room.bot)
    assert answer["msgtype"] == "m.notice"
    assert answer["m.relates_to"] == {"m.in_reply_to": {"event_id": first}}
    assert room.node.last_run()["run"]["status"] == "completed"

    # A timeline holds 100 events, so the first messages fall into a gap of two pages.
    assert room.node.process.stop() == 0
    room.say("in the gap")
    edit = {"m.relates_to": {"rel_type": "m.replace", "event_id": first}}
    room.say("* edited", **edit)
    for number in range(205):
        room.say(f"notice {number}", msgtype="m.notice")
        if number == 102:
            room.say("on the second page")
    room.say("while down")
    room.node.start()
    expected = ["first", "in the gap", "on the second page", "while down"]
    assert room.answers("re: while down") == [f"re: {text}" for text in expected]

    room.say("slow")
    room.say("queued")
    wait_for(lambda: "slow" in room.asked(), "the agent")
    room.node.process.stop(signal.SIGKILL)
    (room.folder / "go").touch()
    room.node.start()
    room.say("last")
    expected += ["slow", "queued", "last"]
    assert room.answers("re: last") == [f"re: {text}" for text in expected]
    assert room.asked() == [*expected[:5], "slow", "queued", "last"]

    # While the server is up, the Python example takes over the account.
    assert room.node.process.stop() == 0
    account = {"MATRIX_URL": room.url, "MATRIX_USER": room.bot.id, "MATRIX_TOKEN": room.bot.token}
    bot = wheel.start_example(lab, "matrix", **account, MATRIX_ROOM=room.id)
    room.answers("I am listening.")

    def answered():
        # A first start skips what was said before its first sync.
        room.say("hello")
        return "HELLO" in [said["body"] for said in room.ann.heard_from(room.id, room.bot)]

    bot.wait_until(answered, "an answer")
    assert bot.stop() == 0


def test_sends_keep_their_order_under_a_rate_limit(lab):
    room = Room(lab, messages_per_second=2)
    room.join()
    texts = [f"message {number}" for number in range(18)]
    for text in texts:
        payload = {"room_id": room.id, "text": text}
        room.node.http.post("/v1/events/matrix.message.send", json=payload).raise_for_status()
    assert room.answers(texts[-1]) == texts
    assert "429" in room.node.process.stderr
