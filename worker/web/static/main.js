// Connects the feed to the map, the panel and the details.

import * as address from "./address.js";
import { Details } from "./details.js";
import { $, say } from "./dom.js";
import { follow, ofGroup, request, setToken } from "./feed.js";
import { GroupPicker } from "./groups.js";
import { changeList, layersOf } from "./layers.js";
import { MapView } from "./map.js";
import { Panel } from "./panel.js";
import { showStatus, showTokenError } from "./status.js";
import { count } from "./words.js";

let shown = {}; // The feed's last state, unless it was offline.
let layers = [];
let selectedKey; // Undefined until a scene tells which model has the hotspot that a link names.
let forgottenKey = null;

// It has a class for each model's name, which gives the model's colour.
const modelColours = new CSSStyleSheet();
document.adoptedStyleSheets = [modelColours];

const find = (key) => layers.flatMap((layer) => layer.items).find((item) => item.key === key);
const hotspotModel = () => layers.find((layer) => layer.shape === "outline")?.name;
const highlight = (key) => map.highlight([selectedKey, key]);

const map = new MapView({ highlight, choose: (key) => choose(key, (item) => panel.reveal(item)) });
const panel = new Panel({ highlight, choose: (key) => choose(key, (item) => map.zoomTo(item)) });
const details = new Details({ close: () => select(null), forget });
const groups = new GroupPicker((group) => {
  address.write({ group, map: null });
  select(null);
  poll();
});

function choose(key, reveal) {
  const item = find(key);
  say(item ? "" : "That cluster is not in this snapshot.");
  if (!item) return;
  select(key);
  reveal(item);
  details.focus();
}

function select(key) {
  selectedKey = key;
  address.write({ hotspot: find(key)?.shape === "outline" ? find(key).label : null });
  showPanel();
}

function showPanel() {
  const { scene, changes, status } = shown;
  details.show(find(selectedKey), scene, status?.can_forget);
  highlight(null);
  if (scene) panel.show(scene, hotspotModel() ? [...layers, changeList(hotspotModel(), changes)] : layers, selectedKey);
}

function report(state) {
  showStatus(state);
  if (state.kind === "offline") return;
  const [before, { scene, status, group }] = [shown, state];
  shown = state;
  // A link keeps its group, even after another has grown larger.
  if (scene && group !== address.read("group")) address.write({ group });
  groups.show(group, status?.groups);
  if (scene === before.scene && state.changes === before.changes) return;
  if (!scene || group !== before.group) {
    map.clear();
    panel.clear();
    say("");
  }
  if (scene !== before.scene) {
    document.body.dataset.surface = scene?.surface ?? "none";
    layers = scene ? layersOf(scene) : [];
    modelColours.replaceSync(layers.map(({ name, colour }) => `.${name} { --colour: ${colour}; }`).join("\n"));
    if (scene) map.show(scene, layers, status.basemap);
  }
  if (scene && selectedKey === undefined) {
    const label = address.read("hotspot");
    selectedKey = label && `${hotspotModel()}:${label}`;
  }
  if (scene && selectedKey && !find(selectedKey)) {
    say(`The cluster that you chose is not in snapshot ${count(scene.sequence)}.`);
    select(null);
  }
  if (scene && forgottenKey && !find(forgottenKey)) {
    say(`Forgotten: the point is gone from snapshot ${count(scene.sequence)}.`);
    forgottenKey = null;
  }
  showPanel();
}

async function forget({ key, id }) {
  forgottenKey = key;
  say("Forgetting…");
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ id }) };
  await request("forget", options).catch(() => say("The server did not confirm that it will forget this point.", true));
}

async function save({ path, file }) {
  try {
    const href = URL.createObjectURL(await (await request(ofGroup(path, shown.group))).blob());
    Object.assign(document.createElement("a"), { href, download: file }).click();
    URL.revokeObjectURL(href);
    say("");
  } catch {
    say("The snapshot could not be fetched.", true);
  }
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  // No token has other characters, and a header could not carry them.
  setToken($("#token").value.trim().replace(/[^!-~]/g, " "));
  event.target.reset();
  showTokenError(false);
  poll();
};
for (const button of document.querySelectorAll("footer button")) button.onclick = () => save(button.dataset);
// The page itself changes the fragment without this event, so the user has entered another view.
addEventListener("hashchange", () => location.reload());
const poll = follow(report);
