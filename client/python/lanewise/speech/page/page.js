// Asks for raw samples, and plays and draws each piece as it arrives.
const RATE = 24000;
// The waveform keeps one peak for this many samples.
const SAMPLES_FOR_A_PEAK = 120;
// Sound is scheduled this far ahead, so that the browser has not already passed its start.
const LEAD_SECONDS = 0.03;

const element = (id) => document.getElementById(id);
const show = (id, text) => { element(id).textContent = text; };
let current = null;

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (element("key").value) headers.Authorization = `Bearer ${element("key").value}`;
  const reply = await fetch(path, { ...options, headers });
  if (reply.status === 401) element("unlock").hidden = false;
  if (!reply.ok) throw new Error((await reply.json()).error.message);
  return reply;
}

async function listVoices() {
  try {
    const { voices } = await (await call("v1/audio/voices")).json();
    element("voice").replaceChildren(...voices.map((voice) => new Option(voice.name, voice.id)));
    element("unlock").hidden = true;
    show("problem", "");
  } catch (error) {
    show("problem", error.message);
  }
}

// One text, from its request to the end of its sound.
class Playback {
  context = new AudioContext({ sampleRate: RATE });
  request = new AbortController();
  peaks = [];
  samples = 0;
  endsAt = 0;
  isComplete = false;

  add(integers) {
    const buffer = this.context.createBuffer(1, integers.length, RATE);
    const floats = buffer.getChannelData(0);
    integers.forEach((value, index) => {
      floats[index] = value / 32768;
      const at = Math.floor((this.samples + index) / SAMPLES_FOR_A_PEAK);
      this.peaks[at] = Math.max(this.peaks[at] ?? 0, Math.abs(floats[index]));
    });
    this.samples += integers.length;
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.context.destination);
    const now = this.context.currentTime;
    const start = this.endsAt > now ? this.endsAt : now + LEAD_SECONDS;
    source.start(start);
    this.endsAt = start + buffer.duration;
  }

  get secondsLeft() {
    return Math.max(this.endsAt - this.context.currentTime, 0);
  }

  end(state) {
    if (current !== this) return;
    current = null;
    this.request.abort();
    this.context.close();
    element("stop").disabled = true;
    show("state", state);
  }
}

// What has been heard is drawn darker than what is still to come.
function draw(playback) {
  const canvas = element("waveform");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const { width, height } = canvas;
  const { peaks } = playback;
  const pen = canvas.getContext("2d");
  pen.fillStyle = getComputedStyle(canvas).color;
  const loudest = peaks.reduce((a, b) => Math.max(a, b), 0.01);
  const heard = width * (1 - (playback.secondsLeft * RATE) / playback.samples);
  for (let x = 0; x < width && peaks.length; x++) {
    const from = Math.floor((x * peaks.length) / width);
    const to = Math.ceil(((x + 1) * peaks.length) / width);
    const size = Math.max((0.9 * height * Math.max(...peaks.slice(from, to))) / loudest, 1);
    pen.globalAlpha = x <= heard ? 1 : 0.35;
    pen.fillRect(x, (height - size) / 2, 1, size);
  }
}

function animate(playback) {
  if (current !== playback) return;
  draw(playback);
  if (playback.isComplete && playback.secondsLeft === 0) playback.end("Done");
  requestAnimationFrame(() => animate(playback));
}

async function read(playback) {
  const start = performance.now();
  const body = JSON.stringify({
    input: element("text").value,
    voice: element("voice").value,
    speed: element("speed").valueAsNumber,
    response_format: "pcm",
  });
  const reply = await call("v1/audio/speech", { method: "POST", body, signal: playback.request.signal });
  const reader = reply.body.getReader();
  // The network may cut a sample in half.
  let oddByte = [];
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const elapsed = performance.now() - start;
    const bytes = new Uint8Array(oddByte.length + piece.value.length);
    bytes.set(oddByte);
    bytes.set(piece.value, oddByte.length);
    oddByte = bytes.slice(bytes.length & ~1);
    if (bytes.length < 2) continue;
    if (playback.samples === 0) {
      show("first-audio", `${elapsed.toFixed(0)} ms`);
      show("state", "Playing");
    }
    playback.add(new Int16Array(bytes.buffer, 0, bytes.length >> 1));
    const seconds = playback.samples / RATE;
    show("factor", (elapsed / 1000 / seconds).toFixed(3));
    show("length", `${seconds.toFixed(1)} s`);
  }
  playback.isComplete = true;
}

async function speak() {
  current?.end("Stopped");
  const playback = new Playback();
  current = playback;
  for (const id of ["first-audio", "factor", "length"]) show(id, "–");
  show("problem", "");
  show("state", "Waiting");
  element("stop").disabled = false;
  animate(playback);
  try {
    await read(playback);
  } catch (error) {
    if (current === playback) show("problem", error.message);
    playback.end("Failed");
  }
}

for (const [id, action] of [["order", speak], ["unlock", listVoices]]) {
  element(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
element("stop").addEventListener("click", () => current?.end("Stopped"));
listVoices();
