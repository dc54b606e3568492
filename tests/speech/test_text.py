"""From text to a model's inputs, with no server."""

import json
import random

import numpy as np
import pytest
from kokoro_onnx.tokenizer import Tokenizer
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP

from echo_voices import pipers_ids, write_kokoro, write_piper, write_style
from lanewise.speech.kokoro_voice import KokoroVoice
from lanewise.speech.piper_voice import PiperVoice
from lanewise.speech.problems import SpeechError
from lanewise.speech.sentences import MOST_CHARACTERS, Splitter, split
from lanewise.speech.utterance import to_samples
from lanewise.speech.voice import Manner

ABBREVIATIONS = "Dr. Vale paid 3.50 on Elm St. today. Then she left."
BOOK = "a grey heron stood in the reeds and " * 3000
TEXTS = [
    ABBREVIATIONS,
    "Good. ... Fine.",
    "Wait... Is that 2 * 3, or **six**? It is!",
    '"Go home," he said. "Now!" She went (slowly); nobody followed.',
    "Chapter One\n\nIt rained on\nthe 3rd of May, 1,204 times. The U.S. Navy said so.",
    "Say [[ hɛˈloʊ ]] to Zoë… Then stop",  # noqa: RUF001
    "Say [[ ʌ. ʔoʊ ]] now. Then stop.",  # noqa: RUF001
]


def piper_voice(path):
    return PiperVoice(path.stem, path.with_suffix(".onnx.json"))


def feeds(voice, text):
    return [feed for sentence in split(text) for feed in voice.feeds(sentence, Manner())]


def in_chunks(chunks):
    splitter = Splitter()
    return [*(piece for chunk in chunks for piece in splitter.add(chunk)), *splitter.finish()]


@pytest.fixture(scope="module")
def kokoro(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kokoro")
    write_kokoro(folder)
    styles = [write_style(folder / f"{name}.bin") for name in ("af_one", "bm_two")]
    return KokoroVoice("kokoro", folder / "tokenizer.json", styles, None)


@pytest.mark.parametrize("text", TEXTS)
def test_the_ids_are_pipers_own(medium, text):
    found = [n for feed in feeds(piper_voice(medium), text) for n in feed["input"][0]]
    assert found == pipers_ids(medium, text)


@pytest.mark.parametrize(("speaker", "language"), [(0, "en-us"), (1, "en-gb")])
def test_the_ids_are_those_of_kokoros_own_front_end(kokoro, speaker, language):
    theirs = Tokenizer()
    for sentence in [each for text in TEXTS[:4] for each in split(text)]:
        ids = theirs.tokenize(theirs.phonemize(sentence, language))
        [feed] = kokoro.feeds(sentence, Manner(speaker))
        assert feed["input_ids"].tolist() == [[0, *ids, 0]], sentence
        assert feed["style"].tolist() == [[len(ids) - 1] * 256]


def test_abbreviations_end_no_sentence():
    expected = ["Dr. Vale paid 3.50 on Elm St. today.", " Then she left."]
    assert list(split(ABBREVIATIONS)) == in_chunks(ABBREVIATIONS) == expected


def test_other_scripts_full_stops_end_sentences():
    assert list(split("今日は晴れです。" * 60)) == ["今日は晴れです。"] * 60


@pytest.mark.parametrize("seed", range(20))
def test_cuts_lose_nothing_and_do_not_depend_on_the_chunks(seed):
    draw = random.Random(seed)
    words = [
        " heron",
        " Reed",
        " Dr.",
        "。",
        "晴",
        ",",
        "*",
        "\n",
        " 3.5",
        '"',
        "...",
        "x" * 90,
        ". ",
    ]
    weights = [draw.random() ** 4 for _ in words]
    text = "".join(draw.choices(words, weights, k=600))
    whole = list(split(text))
    assert "".join(whole) == text
    assert max(map(len, whole)) <= MOST_CHARACTERS
    assert in_chunks(text) == whole


def test_a_book_with_no_full_stop_is_cut_between_words():
    pieces = list(split(BOOK))
    assert [word for piece in pieces for word in piece.split()] == BOOK.split()
    assert max(map(len, pieces)) <= MOST_CHARACTERS


def test_a_long_sentence_is_cut_after_a_clause():
    clause = "and the sum came to 1,204 pounds, "
    assert all(piece.endswith("pounds,") for piece in list(split(clause * 40))[:-1])


def test_no_number_is_lost_from_a_sentence_of_them(medium, kokoro):
    text, voice = "777777 " * 50, piper_voice(medium)
    for each, name in (voice, "input"), (kokoro, "input_ids"):
        [one] = feeds(each, "777777")
        # Only "thousand" has this sound.
        th = each._feed(["θ"], Manner())[name].max()
        assert (one[name] == th).sum() == 1
        assert sum((feed[name] == th).sum() for feed in feeds(each, text)) == 50


@pytest.mark.parametrize("count", [509, 510, 511, 1200])
def test_every_word_is_spoken_at_kokoros_length_limit(kokoro, count):
    theirs = Tokenizer()
    # "cat" has four symbols and "cats" five, and a space stands between words.
    longer = (count + 1) % 5
    text = " ".join(["cats"] * longer + ["cat"] * ((count + 1 - 6 * longer) // 5))
    expected = theirs.tokenize(theirs.phonemize(text), limit=None)
    pieces = [feed["input_ids"][0, 1:-1].tolist() for feed in kokoro.feeds(text, Manner())]
    assert len(expected) == count
    assert (len(pieces) == 1) == (count <= 510)
    assert max(map(len, pieces)) <= 510
    space = theirs.vocab[" "]
    assert [n for piece in pieces for n in [space, *piece]][1:] == expected


def test_a_phoneme_that_the_voice_lacks_is_skipped_and_reported_once(tmp_path, caplog):
    whole = write_piper(tmp_path / "whole.onnx")
    table = dict(DEFAULT_PHONEME_ID_MAP)
    [syllabic] = table.pop("\u0329")
    voice = piper_voice(write_piper(tmp_path / "lacking.onnx", phoneme_id_map=table))
    text = "A cotton button. Another button."
    expected = pipers_ids(whole, text)
    assert expected.count(syllabic) == 3
    found = [n for feed in feeds(voice, text) for n in feed["input"][0] if n]
    assert found == [n for n in expected if n not in (0, syllabic)]
    assert caplog.messages == [r"lacking lacks the phoneme '\u0329', which is skipped"]


def test_made_up_phonemes_do_not_fill_the_log(medium, caplog):
    feeds(piper_voice(medium), f"[[ {''.join(map(chr, range(0x4E00, 0x4F00)))} ]]")
    assert len(caplog.messages) == 20


def test_control_characters_are_spaces(medium):
    found = feeds(piper_voice(medium), "\ufeffOne\0two\x01three\ud800four")
    assert [feed["input"][0].tolist() for feed in found] == [
        pipers_ids(medium, "One two three four")
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"phoneme_type": "runes"}, "phoneme_type: got 'runes', expected one of espeak, text"),
        ({"espeak": {"voice": "xx-nowhere"}}, "espeak.voice: got 'xx-nowhere'"),
        ({"audio": {}}, "audio.sample_rate: got None"),
        ({"phoneme_id_map": {"a": [1]}}, "phoneme_id_map._: got None"),
        ({"phoneme_id_map": DEFAULT_PHONEME_ID_MAP | {"a": 5}}, "phoneme_id_map.a: got 5"),
        ({"audio": {"sample_rate": 2**40}}, "audio.sample_rate: got 1099511627776"),
        ({"inference": None}, "inference: got None"),
        ({"inference": {"length_scale": "1"}}, "inference.length_scale: got '1'"),
        ({"speaker_id_map": None}, "speaker_id_map: got None"),
        ({"default_speaker_id": 1}, "default_speaker_id: got 1"),
    ],
)
def test_a_voice_that_cannot_be_spoken_is_refused_at_load(tmp_path, settings, message):
    with pytest.raises(SpeechError, match=message):
        piper_voice(write_piper(tmp_path / "voice.onnx", **settings))


def test_whole_numbers_may_be_written_as_floats(tmp_path):
    settings = {"audio": {"sample_rate": 16_000.0}, "num_speakers": 2.0}
    voice = piper_voice(write_piper(tmp_path / "voice.onnx", **settings))
    assert (repr(voice.sample_rate), voice.speakers) == ("16000", {"0": 0, "1": 1})


def test_kokoros_files_are_checked(tmp_path):
    write_kokoro(tmp_path)
    tokenizer, style = tmp_path / "tokenizer.json", write_style(tmp_path / "af_one.bin")
    (other := tmp_path / "other.json").write_text(json.dumps({"model": {}}))
    for files, language, message in [
        ((other, [style]), None, "has no model.vocab"),
        ((tokenizer, [other]), None, "expected the 522,240 of f32"),
        ((tokenizer, [style]), "xx", "--language: got 'xx'"),
    ]:
        with pytest.raises(SpeechError, match=message):
            KokoroVoice("kokoro", *files, language)


def test_loud_samples_clip_and_never_wrap():
    audio = np.array([1.2, -1.2, 0.25, np.nan, np.inf], np.float32)
    assert to_samples(audio, 1).tolist() == [32767, -32767, 8192, 0, 32767]
    assert to_samples(audio, 8).tolist() == [32767, -32767, 32767, 0, 32767]
