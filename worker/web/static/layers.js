// One layer for each model: its items on the map, its list's columns, and an item's details. All
// follow from the model's presentation in the scene, which worker/models/presentation.py explains.
//
// An item is a cluster of the scene with `key`, `title`, `mass`, `shape`, `colour` (a CSS class),
// and, if it has a centre, `at`. A column has a `title`, a cell's `text`, and the `order` to sort by.

import * as words from "./words.js";

const { count, counted, hasPaths, pointNoun } = words;
const HOTSPOT_COLOURS = 11;

const hotspotColour = (label) => `hotspot-${label % HOTSPOT_COLOURS}`;

const number = (title, order, format = count) => ({
  title,
  order,
  text: (item) => (order(item) == null ? "" : format(order(item))),
});
const LABEL = { ...number("Label", (item) => item.label, String), isAscending: true };
const ID = { title: "Id", text: (item) => item.id, order: (item) => item.id, isAscending: true, isText: true };
const EXAMPLES = { title: "Examples", text: (item) => item.examples?.join("\n") ?? "", isText: true };

/** A cluster's position, or its examples if the position means nothing. */
function lastColumns(scene, items) {
  if (scene.surface === "projection" || !items.some((item) => item.at)) {
    return items.some((item) => item.examples) ? [EXAMPLES] : [];
  }
  const text = (item) => (item.center ? words.coordinates(item.center, scene, 3) : "");
  return [{ title: scene.surface === "globe" ? "Lat, lon" : "Centre", text }];
}

/** A presentation's column. Its `detail` is the longer text for an item's details. */
function columnOf(field, kind, scene) {
  const value = (item) => item[field];
  const title = field[0].toUpperCase() + field.slice(1).replaceAll("_", " ");
  const column = (format, detail = format) => ({
    ...number(title, value, format),
    field,
    kind,
    detail: (item) => (value(item) == null ? "" : detail(value(item))),
  });
  const age = (time) => time && Math.max(0, (Date.parse(scene.event_time) - Date.parse(time)) / 1000 || 0);
  switch (kind) {
    case "points":
      return { ...column(count, (size) => counted(size, pointNoun(scene))), title: hasPaths(scene) ? "Paths" : "Points" };
    case "count":
      return column(count);
    case "number":
      return column(words.weight);
    case "length":
      return column((length) => words.length(length, scene.metric, "ceil"));
    case "growth":
      return column(words.percent, words.growth);
    case "time":
      return {
        ...column((time) => `${words.duration(age(time))}, since ${words.time(time)} UTC`),
        ...number("Age", (item) => age(value(item)), words.duration),
        isAscending: true,
      };
  }
}

/** An item's details, by heading. */
function factsOf(item, columns, details) {
  const texts = Object.fromEntries(columns.map(({ field, detail }) => [field, detail(item)]));
  if (item.micro_clusters) texts[columns[0].field] += ` in ${counted(item.micro_clusters, "micro-cluster")}`;
  if (!details) return Object.fromEntries(columns.map(({ title, field }) => [title, texts[field]]));
  const filled = (text) => text.replace(/\{(\w+)\}/g, (_, field) => texts[field]);
  return Object.fromEntries(Object.entries(details).map(([title, text]) => [title, filled(text)]));
}

/** The first of the model's columns sorts the list, and ages come last among them. */
function listColumns(scene, items, columns) {
  const hasIds = items.some((item) => item.id !== undefined);
  const name = hasIds ? ID : LABEL;
  const sorting = columns[0] ?? name;
  const isAge = (column) => column.kind === "time";
  const all = [name, ...columns.toSorted((a, b) => isAge(a) - isAge(b)), ...(hasIds ? [] : lastColumns(scene, items))];
  return all.map((column) => ({ ...column, isDefault: column === sorting }));
}

function layerOf(name, presentation, scene) {
  const { title, noun, description, details, shape, page_colour } = presentation;
  const { clusters, omitted_hotspots } = scene[name];
  const columns = Object.entries(presentation.columns).map(([field, kind]) => columnOf(field, kind, scene));
  const items = clusters.map((cluster) => ({
    ...cluster,
    ...(hasPaths(scene) ? { at: cluster.center?.[0], path: cluster.center } : { at: cluster.anchor ?? cluster.center }),
    model: name,
    key: `${name}:${cluster.id ?? cluster.label}`,
    title: cluster.id ?? `${noun} ${cluster.label}`,
    mass: columns.length ? cluster[columns[0].field] : 1,
    shape,
    colour: shape === "outline" ? hotspotColour(cluster.label) : name,
    facts: () => factsOf(cluster, columns, details),
  }));
  items.sort((a, b) => b.mass - a.mass);
  for (const each of items) each.share = each.mass / items[0].mass || 0;
  const omitted = omitted_hotspots ? ` The snapshot leaves out the ${counted(omitted_hotspots, "lightest hotspot")}.` : "";
  const text = description.replaceAll("{point}", pointNoun(scene)) + omitted;
  return { name, title, shape, colour: page_colour, items, columns: listColumns(scene, items, columns), text };
}

/** The layers of the models that are on, hotspots first, each with its items, heaviest first. */
export function layersOf(scene) {
  const layers = Object.entries(scene.presentations).map(([name, presentation]) => layerOf(name, presentation, scene));
  return layers.sort((a, b) => (b.shape === "outline") - (a.shape === "outline"));
}

const CHANGE_TEXTS = {
  appeared: () => "appeared",
  ended: () => "ended",
  merged: (others) => `was joined by ${others}`,
  split: (others) => `split, making ${others}`,
};

/** The recent changes of a model's hotspots as a list. A row's `target` is the key of its hotspot. */
export function changeList(model, changes) {
  const items = changes.map((change, index) => ({
    ...change,
    key: `${change.sequence}:${change.change}:${change.label}`,
    target: `${model}:${change.label}`,
    colour: hotspotColour(change.label),
    recency: -index,
  }));
  const what = ({ change, others, rebuilt }) =>
    (CHANGE_TEXTS[change]?.(others.join(", ")) ?? change) + (rebuilt ? " in a rebuild" : "");
  const columns = [
    LABEL,
    { title: "Change", text: what, isText: true },
    number("Weight", (item) => item.weight, words.weight),
    { title: "Time", text: (item) => words.time(item.event_time).slice(-14), order: (item) => item.recency, isDefault: true },
  ];
  const text = items.length ? "Recent changes of hotspots, by event time in UTC." : "No hotspot has changed recently.";
  return { name: "changes", title: "Changes", items, columns, text };
}
