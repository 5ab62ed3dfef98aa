"""What model-written sentences are held to, in the home of home.py."""

import pytest

from tests.text.focus.home import calls, chat, narrow

BIG, LAMP, FAN = "name=Kitchen Ceiling", "name=Floor Lamp", "name=Desk Fan"
KITCHEN, LIVING = "area=Kitchen domain=light", "area=Living Room domain=light"
GARAGE = "name=Garage Door area=Garage domain=cover"

COMMANDS = {
    # Names, aliases and areas.
    "Turn on the big light": f"TurnOn {BIG}",
    "reading lamp off": f"TurnOff {LAMP}",
    "Could you switch the lamp in the snug on, please?": f"TurnOn {LAMP}",
    "Turn off the kitchen lights": f"TurnOff {KITCHEN}",
    "In the lounge, turn on the light": f"TurnOn {LIVING}",
    "turn on the kitchen": f"TurnOn {KITCHEN}",
    "turn on the light in bedroom two": "TurnOn name=Bedroom 2 Light",
    "turn on the wall light in the attic study": "TurnOn name=Wall Light area=Attic Study",
    "turn on the office spots": "TurnOn name=Spots area=Office",
    "turn off the light in the kitchen": f"TurnOff {KITCHEN}",
    "turn off the upstairs lights": "TurnOff floor=upstairs domain=light",
    # Each kind's own verbs.
    "Open the garage": f"TurnOn {GARAGE}",
    "shut the garage door": f"TurnOff {GARAGE}",
    "Lock the door": "TurnOn name=Front Door",
    "unlock the front door lock": "TurnOff name=Front Door",
    "lock up": "TurnOn name=Front Door",
    "lower the curtains": "TurnOff name=Blinds",
    "stop the blinds": "StopMoving name=Blinds",
    "water the garden": "TurnOn name=Sprinklers",
    "pause the TV": "MediaPause name=Telly",
    "skip this song on the kitchen speaker": "MediaNext name=Sonos",
    "go back to the previous track in the kitchen": "MediaPrevious name=Sonos",
    "mute the television": "MediaPlayerMute name=Telly",
    "start vacuuming": "VacuumStart name=Dusty",
    "vacuum the kitchen": "VacuumCleanArea area=Kitchen",
    "send Dusty back to its dock": "VacuumReturnToBase name=Dusty",
    "tell the vacuum to go home": "VacuumReturnToBase name=Dusty",
    "movie night": "TurnOn name=Movie Night",
    "Good night!": "good_night",
    "start the coffee machine": "TurnOn name=Coffee Maker",
    # Values.
    "set the pendant to 40%": "LightSet name=Pendant brightness=40",
    "dim the floor lamp to twenty five percent": f"LightSet {LAMP} brightness=25",
    "make the pendant blue": "LightSet name=Pendant color=blue",
    "set the pendant to warm white": "LightSet name=Pendant temperature=2700",
    "open the blinds halfway": "SetPosition name=Blinds position=50",
    "fan to full": f"FanSetSpeed {FAN} percentage=100",
    "set the heating to 21.5 degrees": "ClimateSetTemperature name=Thermostat temperature=21.5",
    "turn the volume on the telly down to 20": "SetVolume name=Telly volume_level=20",
    "turn the sonos up": "SetVolumeRelative name=Sonos volume_step=up",
    "turn the sonos down by 10": "SetVolumeRelative name=Sonos volume_step=-10",
    "dim the pendant": "GetLiveContext name=Pendant; LightSet name=Pendant brightness=35",
    "make it 2 degrees warmer": (
        "GetLiveContext name=Thermostat; ClimateSetTemperature name=Thermostat temperature=22.5"
    ),
    "set the heating from 18 to twenty one and a half": (
        "ClimateSetTemperature name=Thermostat temperature=21.5"
    ),
    "make the pendant 20% brighter": "GetLiveContext name=Pendant; LightSet name=Pendant brightness=80",
    "turn the pendant all the way up": "LightSet name=Pendant brightness=100",
    "pendant to warm white at 50%": "LightSet name=Pendant temperature=2700 brightness=50",
    "dim the kitchen lights": f"GetLiveContext {KITCHEN}; LightSet {KITCHEN} brightness=35",
    "set a timer for an hour and a half": "StartTimer hours=1 minutes=30",
    "set a timer for a quarter of an hour": "StartTimer minutes=15",
    "set a timer for 1 hour and 20 minutes": "StartTimer hours=1 minutes=20",
    # Words of the user's own.
    "add salt and pepper to my grocery list": "ListAddItem name=Shopping List item=...",
    "put don't turn on the lights on the chores list": "ListAddItem name=Chores item=...",
    "take milk off the shopping list": "ListRemoveItem name=Shopping List item=...",
    "cross off eggs from the shopping list": "ListCompleteItem name=Shopping List item=...",
    "play Miles Davis in the kitchen": "MediaSearchAndPlay name=Sonos search_query=...",
    "set a timer for ten minutes": "StartTimer minutes=10",
    "cancel the timer": "CancelTimer",
    "turn off the fan in 20 minutes": "schedule_command command=... minutes=20",
    # Paraphrase, slips and mishearing.
    "kill the lights in the kitchen": f"TurnOff {KITCHEN}",
    "it's too dark in the kitchen": f"TurnOn {KITCHEN}",
    "it's too dark in the kitchen, open the blinds": "TurnOn name=Blinds",
    "I'd like the fan on because I'm hot": f"TurnOn {FAN}",
    "turn of the kichen lites": f"TurnOff {KITCHEN}",
    "trun on the flor lamp": f"TurnOn {LAMP}",
    "close the blynds": "TurnOff name=Blinds",
    "un lock the front door": "TurnOff name=Front Door",
    "turn on the bed room 1 light": "TurnOn name=Bedroom 1 Light",
    "pop the pendant on": "TurnOn name=Pendant",
    "close the blinds up": "TurnOff name=Blinds",
    "turn on the spots down in the hall": "TurnOn name=Spots area=Hall",
    # Several at once.
    "turn on the pendant and the fan": f"TurnOn name=Pendant; TurnOn {FAN}",
    "turn off the kitchen and living room lights": f"TurnOff {KITCHEN}; TurnOff {LIVING}",
    "close the blinds, then turn on the pendant and set it to 10%": (
        "TurnOff name=Blinds; TurnOn name=Pendant; LightSet name=Pendant brightness=10"
    ),
    "don't open the blinds, turn on the pendant": "TurnOn name=Pendant",
    "turn off all the lights": "TurnOff domain=light",
    "turn off all the kitchen lights except the strip": f"TurnOff {BIG}",
    "turn off everything in the office": f"TurnOff name=Spots area=Office; TurnOff {FAN}",
    # Other languages.
    "Schalte das Licht in der Küche ein": f"TurnOn {KITCHEN}",
    "Mach das Wohnzimmerlicht aus": f"TurnOff {LIVING}",
    "Stell die Heizung auf 19 Grad": "ClimateSetTemperature name=Thermostat temperature=19",
    "Éteins les lumières de la cuisine": f"TurnOff {KITCHEN}",
    "Cierra las persianas del salón": "TurnOff name=Blinds",
    "Accendi le luci in cucina": f"TurnOn {KITCHEN}",
    "Doe de lampen in de keuken uit": f"TurnOff {KITCHEN}",
    "请打开厨房的灯": f"TurnOn {KITCHEN}",
    "Desliga a luz da cozinha": f"TurnOff {KITCHEN}",
    "Włącz światło w kuchni": f"TurnOn {KITCHEN}",
    "Включи Pendant": "TurnOn name=Pendant",
    # Questions only read.
    "Is the front door locked?": "GetLiveContext name=Front Door",
    "which lights are on in the kitchen": f"GetLiveContext {KITCHEN}",
    "what's the temperature outside?": "GetLiveContext name=Outdoor Temperature",
    "blinds open?": "GetLiveContext name=Blinds",
    "Did you turn off the fan and the pendant?": f"GetLiveContext {FAN}; GetLiveContext name=Pendant",
    "what's on my shopping list": "get_items todo_list=Shopping List",
    "what time is it": "GetDateTime",
    "Ist das Licht in der Küche an?": f"GetLiveContext {KITCHEN}",
}

NO_ACTION = {
    "no such device": [
        "turn on the sauna",
        "raise the desk",
        "turn on the light for the shed",
        "turn on the bathroom light",
        "turn on the kitchen radio",
        "turn on the desk lamp in the kitchen",
        "turn on the ceiling fan",
        "unlock the back door",
        "turn on the light in bedroom 3",
        "turn off the zorb in the kitchen",
        "turn on the TV in the kitchen",
        "add milk to the wish list",
        "Schalte das Licht im Bad ein",
    ],
    "unclear device": [
        "turn on the light",
        "turn off the lights",
        "turn on the spots",
        "turn on the bedroom light",
        "pause the music",
        "add ironing to my tasks",
        "turn it off",
    ],
    "unclear action": ["paint the garage door", "the pendant", "älä avaa Garage Door"],
    "unsupported action": [
        "open the front door",
        "close the door",
        "set the thermostat to max",
        "set the pendant to 150",
        "pause the pendant",
        "make the fan red",
        "turn on the fan for 5 minutes",
    ],
    "not now": [
        "turn on the fan tomorrow",
        "wait five minutes then unlock the front door",
        "close the blinds at ten",
        "turn off the fan and the pendant in 10 minutes",
        "if it rains, close the blinds",
        "open the garage at 7:30",
        "remind me to turn on the fan",
    ],
    "negation": [
        "don't turn on the fan",
        "dont open the blinds or the garage door",
        "Do not unlock the front door",
        "leave the pendant on",
        "no need to start the vacuum",
        "Mach das Licht in der Küche nicht an",
        "N'allume pas la lumière de la cuisine",
        "No abras las persianas",
        "不要打开厨房的灯",
    ],
    "no command": [
        "draw up a budget",
        "turn on the zorb",
        "turn on the fan, no wait, never mind",
        "turn off all the lights except the zorb",
        "I turned off the fan",
        "I told him to close the blinds and lock the door",
        "the garage door was open",
        "thanks for opening the blinds",
        "hello",
        "off",
        "maybe later",
        "the garage door's open",
        "just unlocked the front door",
        "unlock the front door. Actually, cancel",
        "add 15 and 27",
        "",
        "turn on the fan " * 30,
    ],
    "question": ["What is the capital of France?", "tell me a joke?", "who invented the toaster"],
}


@pytest.mark.parametrize(("said", "expected"), COMMANDS.items())
def test_a_command_is_held_to_its_calls(said, expected):
    assert calls(said) == expected


@pytest.mark.parametrize(
    ("reason", "said"), [(reason, each) for reason in NO_ACTION for each in NO_ACTION[reason]]
)
def test_anything_else_leaves_nothing_to_call(reason, said):
    _, tools, report, speech = narrow(chat(said))
    assert (speech is None) == (reason in ("no command", "question"))
    assert (tools.allowed, tools.described, report.reason) == ({}, [], reason)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("turn off the lights", f"TurnOff {KITCHEN}"),
        ("next song", "MediaNext name=Sonos"),
        ("turn on the fan", f"TurnOn {FAN}"),
        ("turn off the lounge lights", f"TurnOff {LIVING}"),
        ("turn it off", ""),
        ("turn off all the lights in here", f"TurnOff {KITCHEN}"),
        ("turn off the lights in the house", "TurnOff domain=light"),
        ("turn off the lights and the fan in the office", f"TurnOff name=Spots area=Office; TurnOff {FAN}"),
        ("turn it up", "SetVolumeRelative name=Sonos volume_step=up"),
        ("hold on", ""),
    ],
)
def test_a_satellites_area_is_the_default(said, expected):
    assert calls(said, area="Kitchen") == expected


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["turn on the pendant", "Done.", "turn it off"], "TurnOff name=Pendant"),
        (
            ["turn on the pendant", "Done.", "thanks", "Sure.", "set it to 5%"],
            "LightSet name=Pendant brightness=5",
        ),
        (["are the kitchen lights on?", "Yes.", "turn them off"], f"TurnOff {KITCHEN}"),
        (["turn on the fan", "Done.", "turn on the sauna", "There's none.", "turn it off"], ""),
        (["turn on the fan", "Done.", "open it"], ""),
        (
            ["turn on the fan and the pendant", "Done.", "turn them off"],
            f"TurnOff name=Pendant; TurnOff {FAN}",
        ),
        (["turn on the fan", "Done.", "and the pendant"], "TurnOn name=Pendant"),
        (["close the blinds", "Done.", "shut up"], ""),
        (["which lights are off?", "The pendant.", "turn it on"], ""),
        (["turn on the light tomorrow", "Which one?", "the kitchen"], ""),
        (["turn on the light", "Which one?", "the kitchen"], f"TurnOn {KITCHEN}"),
        (["turn on the kitchen lights", "Done.", "the lounge too"], f"TurnOn {LIVING}"),
        (["The garage door is open. Should I close it?", "Yes please"], f"TurnOff {GARAGE}"),
        (["The garage door is open. Should I close it?", "No"], ""),
        (["turn on the fan", "Turn on the pendant.", "yes"], ""),
    ],
)
def test_a_turn_builds_on_earlier_ones(turns, expected):
    assert calls(*turns) == expected
