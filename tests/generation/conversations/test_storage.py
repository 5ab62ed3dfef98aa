"""Conversations' files under power cuts, decay and many writers. No model is needed."""

import json
import multiprocessing
import os
import random
import shutil
import threading
from pathlib import Path

import pytest

import edge
from edge.cli.main import main
from edge.generation.conversations.history import History
from edge.generation.conversations.management import perform
from edge.generation.conversations.record import Record
from edge.generation.conversations.storage import Records
from edge.generation.conversations.turn import Turn
from edge.protocol.reply import Piece
from tests.generation.prefix_cache.test_disk_cache import full_disk
from tests.power_cut import Disk, restore
from tests.release.released import DATA

SYSTEM = {"role": "system", "content": "Be brief."}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home" / "state" / "conversations"


def pair(text):
    return [{"role": "user", "content": text}, {"role": "assistant", "content": "Noted."}]


class Counted:
    """A prompt of one token for each message."""

    def __init__(self, messages):
        self.tokens = messages


def turn(name, *said, context=40, limit=None, continues=False):
    """One turn, as a model takes it. Returns the prompt's messages."""
    said = [pair(each)[0] if isinstance(each, str | list) else each for each in said]
    history = History(name, said, context, lambda turn: turn.save(limit), continues)
    prompt = history.prompt(Counted, 1)
    history.save_reply(Piece("Noted.", [], finish_reason="stop"))
    return prompt


def messages(name):
    record = Records().find_whole(name)
    return record.messages if record else None


def store(name, turns, **fields):
    records = Records()
    with records.changing():
        records.write(Record(name=name, messages=turns, **fields))


def moved(act):
    """The bytes that this thread reads and writes."""

    def count():
        fields = dict(line.split(": ") for line in Path("/proc/thread-self/io").read_text().splitlines())
        return int(fields["rchar"]) + int(fields["wchar"])

    before = count()
    act()
    return count() - before


def test_a_turn_costs_the_same_after_ten_thousand_and_an_image():
    costs = []
    for count in (200, 10_000):
        old = [each for number in range(count) for each in pair(f"Reading {number:05}")]
        store(f"c{count}", [SYSTEM, *pair([IMAGE]), *old], dropped=2 * count - 10, context=40)
        costs.append(moved(lambda count=count: turn(f"c{count}", "More")))
        assert messages(f"c{count}") == [SYSTEM, *pair([IMAGE]), *old, *pair("More")]
    assert max(costs) < 200_000 and abs(costs[0] - costs[1]) < 8192


def test_few_turns_change_the_size_of_the_file(folder):
    sizes = set()
    for number in range(100):
        turn("a", f"{number}" + "x" * 1500)
        sizes.add(next(folder.iterdir()).stat().st_size)
    assert len(sizes) < 15 and max(sizes) < 220_000 and len(messages("a")) == 200


def test_the_limit_on_images_counts_dropped_ones():
    small = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    store("a", [*pair([small] * 16), *pair("Hi")], dropped=2, context=40)
    with pytest.raises(edge.RequestError, match="17 images"):
        turn("a", [small])


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_equal_those_of_a_list(seed, folder):
    choose, system, turns = random.Random(seed), [], []
    for step in range(150):
        text = f'{step} é\n"' + "x" * choose.choice([0, 0, 300, 9000])
        kind = choose.choice(["turn"] * 6 + ["system", "continue", "rollback", "edit", "again"])
        context = choose.choice([20] * 9 + [30])
        if kind in ("turn", "system") or len(turns) < 4:
            new = [{"role": "system", "content": text}] if kind == "system" else []
            system, turns = new or system, turns + pair(text)
            prompt = turn("a", *new, text, context=context)
            assert prompt == system + turns[Records().get("a").dropped : -1]
        elif kind == "continue":
            turn("a", context=context, continues=True)
            turns[-1] = pair("")[1]
        elif kind == "edit":
            perform({"action": "edit", "conversation": "a", "index": -1, "content": text})
            turns[-1] = {"role": "assistant", "content": text}
        elif kind == "again":
            perform({"action": "rollback", "conversation": "a"})
            turn("a", context=context)
            turns[-1] = pair("")[1]
        else:
            perform({"action": "rollback", "conversation": "a", "count": 2})
            del turns[-2:]
        assert messages("a") == system + turns
    [path] = folder.iterdir()
    assert json.loads(path.read_bytes())["version"] == 2  # which is how the first release knows to refuse it


def test_replaced_system_messages_do_not_pile_up(folder):
    for number in range(100):
        turn("a", {"role": "system", "content": f"{number}" * 2000}, "Hi")
    assert len(messages("a")) == 201 and next(folder.iterdir()).stat().st_size < 120_000


def test_a_limit_deletes_the_oldest_turns_and_seldom_rewrites(folder):
    expected, lengths = [], []
    for number in range(100):
        prompt = turn("a", SYSTEM, f"Reading {number}.", context=20, limit=40)
        expected += pair(f"Reading {number}.")
        system, *kept = messages("a")
        lengths.append(len(kept))
        assert system == SYSTEM and kept == expected[-len(kept) :]
        assert prompt[1:] == kept[Records().get("a").dropped : -1]
    assert set(lengths[20:]) == set(range(30, 41, 2))
    assert b"Reading 70." not in next(folder.iterdir()).read_bytes()
    turn("a", "Last", limit=1)
    assert messages("a") == [SYSTEM, *pair("Last")]


STEPS = [
    lambda: turn("a", SYSTEM, "First"),
    lambda: turn("a", "Second"),
    lambda: turn("a", "Long " * 1000),
    lambda: turn("a", {"role": "system", "content": "Be kind."}, "Fourth " * 100),
    lambda: perform({"action": "rollback", "conversation": "a", "count": 2}),
    lambda: turn("a", "Fifth"),
    lambda: turn("a", "Sixth", limit=6),
    lambda: perform({"action": "delete", "conversation": "a"}),
]
MIGRATIONS = [lambda: turn("lamp", "And now?"), lambda: turn("lamp", "Thanks"), lambda: Records().verify()]


@pytest.mark.parametrize("steps", [STEPS, MIGRATIONS], ids=["turns", "migration"])
def test_a_power_cut_at_any_point_loses_nothing_acknowledged(steps, folder, tmp_path, monkeypatch):
    names = ["a"] if steps is STEPS else ["lamp", "capitals", "Salle à manger/Zoé"]
    if steps is MIGRATIONS:
        shutil.copytree(DATA / "conversations", folder)
    states = [[messages(name) for name in names]]
    with Disk(tmp_path / "home").watching() as disk:
        for step in steps:
            step()
            disk.acknowledge()
            states.append([messages(name) for name in names])
    assert len(disk.cuts) > 5 * len(steps)
    if steps is MIGRATIONS:
        assert [json.loads(path.read_bytes())["version"] for path in folder.iterdir()] == [2, 2, 2]
    for number, (tree, acknowledged) in enumerate(disk.cuts.items()):
        restore(tree, home := tmp_path / str(number))
        monkeypatch.setenv("EDGE_HOME", str(home))
        turn(names[0], "Afterwards")
        first, *others = (messages(name) for name in names)
        assert [first[:-2] or None, *others] in states[acknowledged : acknowledged + 2]
        assert first[-2:] == pair("Afterwards") and not list(home.rglob("*.partial"))
        shutil.rmtree(home)


def test_no_flipped_byte_goes_unnoticed_or_costs_more_than_its_turn(folder, caplog, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # for speed
    turns = [pair(f"Reading {number} " + "é" * 150) for number in range(7)]
    for said, _ in turns:
        turn("a", SYSTEM, said, context=10)
    [path] = folder.iterdir()
    sound, whole, recent = path.read_bytes(), messages("a"), Records().find("a")
    parts = [[SYSTEM], *turns]
    allowed = [whole] + [[each for part in parts if part is not lost for each in part] for lost in parts]
    choose, end = random.Random(0), len(sound.rstrip())
    places = [*range(30), *range(end - 14, end + 3), *choose.sample(range(len(sound)), 1000)]
    places += [at for at in range(end) if sound[at] == ord("\n")]
    for number, place in enumerate(places):
        data = bytearray(sound)
        data[place] ^= choose.choice([1 << choose.randrange(8), choose.randrange(1, 256)])
        path.write_bytes(data)
        caplog.clear()
        if number % 2:
            assert list(map(len, Records().verify())) == [1, 0]
        else:
            assert Records().find("a") == recent or "was damaged" in caplog.text
            assert messages("a") in allowed and "was damaged" in caplog.text
        assert messages("a") in allowed and Records().verify() == ([], [])
        assert perform({"action": "list"}) == {"conversations": ["a"], "damaged": ["a"]}
        aside = path.with_suffix(".damaged")
        assert (
            messages("a") == whole
            or data[place - 3 : place] in aside.read_bytes()
            or data[place + 1 : place + 4] in aside.read_bytes()
        )
        aside.unlink()


def test_a_file_that_is_cut_between_turns_is_noticed_and_listed(folder, capsys):
    turn("a", "First")
    turn("a", "Second")
    [path] = folder.iterdir()
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))
    (folder / "b.0.json").write_text("?")
    assert main(["conversations"]) == 0
    printed = capsys.readouterr()
    assert printed.out == "a\n" and "'a' was damaged" in printed.err and "b.0.json can't be" in printed.err
    assert messages("a") == pair("First")
    perform({"action": "delete", "conversation": "a"})
    assert [path.name for path in folder.iterdir()] == ["b.0.json"]


def test_an_append_that_fills_the_disk_leaves_the_file_as_it_was(folder):
    turn("a", "First")
    turn("a", "Second")
    [path] = folder.iterdir()
    before = path.read_bytes()
    with full_disk(len(before) + 100), pytest.raises(edge.StorageError, match="can't save"):
        turn("a", "Long " * 2000)
    assert path.read_bytes() == before


def test_damage_on_a_disk_that_cannot_be_written_hides_nothing_sound(folder, caplog):
    for text in ("First", "Second", "Third"):
        turn("a", text)
    [path] = folder.iterdir()
    path.write_bytes(damaged := path.read_bytes().replace(b"Second", b"Sekond"))
    with full_disk(300):  # which is room for the damaged line, but not for the sound ones
        assert perform({"action": "show", "conversation": "a"})["messages"] == pair("First") + pair("Third")
        assert perform({"action": "list"}) == {"conversations": ["a"], "damaged": ["a"]}
        assert "may have lost messages" in caplog.text and "isn't mended" in Records().verify()[1][0]
        with pytest.raises(edge.StorageError, match="can't save"):
            turn("a", "Fourth")
    assert path.read_bytes() == damaged
    turn("a", "Fourth")
    assert messages("a") == pair("First") + pair("Third") + pair("Fourth")
    assert path.with_suffix(".damaged").read_bytes().count(b"Sekond") == 1


def test_version_1_is_read_from_a_disk_that_cannot_be_written(folder):
    shutil.copytree(DATA / "conversations", folder)
    before = messages("capitals")
    with full_disk(0):
        assert Records().verify() == ([], []) and messages("capitals") == before
    assert [json.loads(path.read_bytes())["version"] for path in folder.iterdir()] == [1, 1, 1]


def test_a_file_that_may_not_be_written_is_replaced(folder, monkeypatch):
    turn("a", "First")
    [path] = folder.iterdir()
    before = path.stat()
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write any file
    turn("a", "Second")
    assert messages("a") == pair("First") + pair("Second") and not os.path.samestat(before, path.stat())


def test_a_migration_does_not_fail_a_turn_under_way(folder):
    shutil.copytree(DATA / "conversations", folder)
    before = Records().get("capitals")
    assert Records().verify() == ([], []) and Records().get("capitals") == before
    Turn("capitals", before.revision, len(before.messages) - 1, pair("Hi")).save()
    assert messages("capitals") == before.messages + pair("Hi")


def test_a_clients_list_reads_only_its_own_files(folder):
    for name in ("me/a", "me/b", "Me/c", "me-too/d"):
        turn(name, "Hi")
    turn("me/b", [IMAGE])
    for number in range(300):
        (folder / f"other-{number}.{number}.json").write_text("?" * 1000)
    listed = {}
    assert moved(lambda: listed.update(perform({"action": "list"}, "me/"))) < 20_000
    assert listed == {"conversations": ["a", "b"]}
    os.utime(folder, (0, 0))  # the listing of a folder that has long been still is kept
    assert Records().names("me/").usable == ["me/a", "me/b"]
    turn("me/c", "Hi")
    assert Records().names("me/").usable == ["me/a", "me/b", "me/c"]


def test_clients_whose_files_look_alike_are_read_only_once(folder):
    for client in "一二三四五六七八九十":
        turn(f"{client}/灯", "Hi")
    for _ in range(2):
        cost = moved(lambda: perform({"action": "list"}, "一/"))
    assert cost < 3000 and perform({"action": "list"}, "二/") == {"conversations": ["灯"]}


def _talk(writer):
    for number in range(15):
        while True:
            try:
                turn("a", f"{writer} {number} " + "x" * 3000)
                break
            except edge.ConflictError:
                messages("a")


def _talk_twice(process):
    threads = [threading.Thread(target=_talk, args=(f"{process}{each}",)) for each in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_processes_and_threads_share_a_conversation():
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(_talk_twice, "01", 1)
    said = [message["content"].split()[:2] for message in messages("a")[::2]]
    for writer in ("0a", "0b", "1a", "1b"):
        assert [int(number) for who, number in said if who == writer] == list(range(15))
    assert perform({"action": "list"}) == {"conversations": ["a"]}
