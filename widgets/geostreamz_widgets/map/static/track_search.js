// The map's own controls: fit to the data, find a track, and the track that is followed.
import { html, setChildren, setText, svg } from "../../shared/static/dom.js";
import { newId } from "../../shared/static/inputs.js";

export class TrackSearch {
  tracks = [];
  at = 0;

  constructor(send, showFields) {
    this.send = send;
    this.id = newId();
    const icon = svg("svg", { viewBox: "0 0 14 14", "aria-hidden": true }, svg("path", { d: "M1 5V1h4M9 1h4v4M13 9v4H9M5 13H1V9M6 6h2v2H6z" }));
    const fit = html("button", { type: "button", class: "gsz-fit", title: "Fit to data", "aria-label": "Fit to data" }, icon);
    fit.onclick = () => send({ fit: true });

    this.input = html("input", { type: "search", role: "combobox", placeholder: "Find a track", "aria-label": "Find a track", "aria-controls": this.id, autocomplete: "off" });
    this.list = html("div", { role: "listbox", id: this.id, "aria-label": "Tracks found", hidden: "" });
    this.input.oninput = () => ((this.at = 0), (this.entered = false), send({ find: this.input.value }));
    this.input.onkeydown = (event) => this.onKey(event);
    this.list.onmousedown = (event) => {
      event.preventDefault(); // the box keeps the focus
      this.follow(this.tracks[[...this.list.children].indexOf(event.target.closest("[role=option]"))]);
    };
    this.search = html("div", { class: "gsz-search", hidden: "" }, this.input, this.list);

    this.name = html("button", { type: "button", title: "Show its card" });
    this.name.onclick = showFields;
    const stop = html("button", { type: "button", title: "Stop following", "aria-label": "Stop following" }, "×");
    stop.onclick = () => (send({ follow: null }), this.input.focus());
    this.chip = html("div", { class: "gsz-following", hidden: "" }, this.name, stop);
    this.node = html("div", { class: "gsz gsz-finder" }, fit, this.search, this.chip);
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: this.tracks.length - 1 }[event.key];
    if (step !== undefined && this.tracks.length) this.at = (this.at + step) % this.tracks.length;
    else if (event.key === "Enter") this.entered = true;
    else if (event.key === "Escape") (this.input.value = ""), this.input.oninput();
    else return;
    event.preventDefault();
    this.show(this.content);
  }

  follow(track) {
    if (!track) return;
    this.input.value = "";
    this.list.hidden = true;
    this.send({ follow: track[0] });
  }

  show(content) {
    const { found, following, layers } = (this.content = content);
    const text = this.input.value.trim();
    this.tracks = text ? found.tracks : [];
    // Enter waits for the answer to all that was typed.
    if (this.entered && found.text === text) (this.entered = false), this.follow(this.tracks[this.at]);
    const options = this.tracks.map(([id, title], i) =>
      html("div", { role: "option", id: `${this.id}-${i}`, "aria-selected": i === this.at },
        html("span", {}, title), html("span", { class: "gsz-quiet" }, title === id ? "" : id.slice(0, 40))));
    setChildren(this.list, options.length ? options : [html("div", { class: "gsz-quiet" }, "No track matches.")]);
    this.list.hidden = !this.input.value.trim() || !found.text;
    this.input.setAttribute("aria-expanded", !this.list.hidden);
    this.input.setAttribute("aria-activedescendant", options[this.at]?.id ?? "");
    this.search.hidden = !text && !layers.some(({ tracked }) => tracked);
    this.chip.hidden = !following;
    if (following) setText(this.name, `${following.pick ? "Following" : "Waiting for"} ${following.title}`);
  }
}
