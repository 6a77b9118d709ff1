// The Designer's messages to the kernel. Each has a number, so a snapshot shows whether it is older than the last edit.

const PAUSE_MS = 250;

export function openChannel(model) {
  let [sent, handled, waiting, timer] = [0, 0, null, 0];

  function flush() {
    clearTimeout(timer);
    if (waiting) post(waiting);
    waiting = null;
  }

  function post(message) {
    sent = Math.max(sent, handled) + 1;
    model.send({ ...message, sequence: sent });
  }

  return {
    model,
    flush,
    send: (message) => (flush(), post(message)),
    // Of a run of typing in one box, only the text at each pause is sent.
    sendLater(message) {
      if (waiting?.key !== message.key || waiting?.option !== message.option) flush();
      clearTimeout(timer);
      [waiting, timer] = [message, setTimeout(flush, PAUSE_MS)];
    },
    // Whether a snapshot holds all that has been done here. An older one must not be put in the form.
    isCurrent(snapshot) {
      handled = snapshot.handled;
      return !waiting && handled >= sent;
    },
  };
}
