# Easy cases for `make choosing`, of the kinds that devices ask. Model-written and model-labelled.
# A task's choices are its labels, and each has the same number of texts.
sentiment:
  prompt: "Review: {text}\nIs this review positive or negative? Answer with one word."
  texts:
    positive:
      - The room was spotless and the staff were lovely.
      - Best coffee I have had all year.
      - Setup took two minutes and it works perfectly.
      - My kids love it, and so do I.
      - Fast delivery, great price, would buy again.
      - The new app is so much easier to use.
      - It has never let me down.
      - Quiet, sturdy and worth every penny.
    negative:
      - It broke after two days.
      - The food was cold and the waiter was rude.
      - A complete waste of money.
      - The battery barely lasts an hour.
      - I waited forty minutes and nobody came.
      - It keeps dropping off the network, and support never replies.
      - I would not recommend this to anyone.
      - Noisy, flimsy and overpriced.
intent:
  prompt: "Request: {text}\nIs this request about lights, music, weather or timer? Answer with one word."
  texts:
    lights:
      - Turn on the lamp.
      - It's too dark in here.
      - Dim the bedroom a little.
      - Make the bulbs warm white.
    music:
      - Play some jazz.
      - Skip this song.
      - Put on my running playlist.
      - I want to hear the Beatles.
    weather:
      - Will it rain tomorrow?
      - Do I need an umbrella?
      - How windy is it outside?
      - Is it going to snow?
    timer:
      - Count down ten minutes.
      - Tell me when half an hour is up.
      - Set a timer for the eggs.
      - Cancel the countdown.
alert:
  prompt: "Event: {text}\nIs this an emergency that the owner must know about at once? Answer yes or no."
  texts:
    "yes":
      - Smoke has been detected in the kitchen.
      - Water is flooding the basement.
      - The carbon monoxide alarm is sounding.
      - A window was smashed while nobody is home.
      - Grandmother has fallen and is not responding.
      - There is a gas leak beside the boiler.
      - A stranger is forcing the back door.
      - The battery in the garage is on fire.
    "no":
      - The dishwasher has finished.
      - The living room is at 21 degrees.
      - The porch light came on at sunset, as scheduled.
      - The nightly backup succeeded.
      - The vacuum is back at its dock.
      - The cat walked through the hall.
      - The plants were watered this morning.
      - The phone is fully charged.
room:
  prompt: "Note: {text}\nWhich room is this about: kitchen, bathroom, bedroom or garage? Answer with one word."
  texts:
    kitchen:
      - The oven is still hot.
      - The fridge door is open.
      - The pasta is boiling over.
    bathroom:
      - The shower is running.
      - The toilet won't flush.
      - We are out of toothpaste.
    bedroom:
      - The pillows need new covers.
      - Someone is asleep under the duvet.
      - The mattress needs turning.
    garage:
      - The car is parked and charging.
      - There is engine oil on the floor.
      - The spare tyres are by the workbench.
