"""Plain sentences for voices to read, written for these tests."""

import itertools

SENTENCES = [
    "The ferry left the harbor just before the storm arrived.",
    "Please put the heavy boxes on the lowest shelf.",
    "My sister keeps bees in a field behind the old school.",
    "Is there a pharmacy anywhere near the station?",
    "We painted the kitchen yellow, and nobody liked it.",
    "A thin layer of ice covered the pond all through the winter.",
    "The doctor asked him to breathe slowly and look at the window.",
    "Every morning the baker carries warm bread across the square.",
    "I would rather walk home than wait for another bus.",
    "The children built a castle from wet sand and broken shells.",
    "Turn off the lights when you leave the library.",
    "She found her grandfather's watch at the bottom of a drawer.",
    "The mountain road is closed until the snow has melted.",
    "What time does the museum open on Sunday?",
    "He poured the coffee, sat down, and began to read the letter.",
    "Our neighbors planted apple trees along the garden wall.",
    "The orchestra played so softly that we could hear the rain.",
    "Nobody knew why the clock in the tower had stopped.",
    "A small brown dog followed us from the market to the bridge.",
    "When the engine finally started, everyone on the boat cheered.",
]


def chapter(words: int) -> str:
    """The sentences over and over, five to a paragraph, until there are that many words."""
    text, sentences = "", itertools.cycle(SENTENCES)
    while len(text.split()) < words:
        text += " ".join(itertools.islice(sentences, 5)) + "\n\n"
    return text
