"""`lanewise-speech`: from text to audio, with the voice's model on a Lanewise server.

It needs the extra `lanewise[speech]`. The modules here are that program's parts, not an API.

    cli.py                      the arguments; start reading here
    sources.py, loading.py      from a voice's name to its files, and to a server that has it
    sentences.py                cuts text, whole or as it arrives
    voice.py, piper_voice.py,   from a sentence to a model's inputs
      kokoro_voice.py
    utterance.py, encoding.py   from those to samples, and to an audio format
    say.py, serve.py            the two commands
    stopping.py                 the signals that end them
    openai_api.py, access.py,   what `serve` speaks, to whom, and with which voices
      wyoming_api.py, catalog.py
"""
