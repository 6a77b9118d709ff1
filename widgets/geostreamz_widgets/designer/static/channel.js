// The Designer's messages to the kernel. Each has a number, so a snapshot shows whether it is older than the last edit.

const PAUSE_MS = 250;

export function lineTo(model) {
  let [said, heard, waiting, timer] = [0, 0, null, 0];

  function flush() {
    clearTimeout(timer);
    if (waiting) send(waiting);
    waiting = null;
  }

  function send(message) {
    said = Math.max(said, heard) + 1;
    model.send({ ...message, said });
  }

  return {
    flush,
    say: (message) => (flush(), send(message)),
    // Of a run of typing in one box, only the text at each pause is sent.
    sayLater(message) {
      if (waiting?.key !== message.key || waiting?.option !== message.option) flush();
      clearTimeout(timer);
      [waiting, timer] = [message, setTimeout(flush, PAUSE_MS)];
    },
    // Whether a snapshot holds all that has been done here. An older one must not be put in the form.
    isCurrent(snapshot) {
      heard = snapshot.heard;
      return !waiting && heard >= said;
    },
  };
}
