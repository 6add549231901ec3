// The clusters on a Leaflet map: outlines, paths, dots and the labels of filled areas.

import { element } from "./dom.js";
import { turnTowards } from "./extent.js";
import * as L from "./vendor/leaflet.js";

const MOST_LABELS = 150;
const MOST_RESTACKED = 100;
const TINY_PX = 4; // A smaller outline gets a thick stroke, so that it can be seen and clicked.
const LABEL_HEIGHT_PX = 18;
// From the bottom up, so that a dot in a hotspot can be clicked. A cluster lies in the pane of its
// shape, but the faint circles of representatives lie under everything.
const PANES = ["faint", "outline", "circle", "dot", "cover"];

export class Marks {
  #map;
  #isGlobe;
  #actions;
  #items = [];
  #shapes = new Map(); // Leaflet's layers by `${kind} ${key}`. They are updated in place.
  #heaviest = [];
  #highlighted = [];

  /** `actions` has `choose(key)` and `highlight(key)`. */
  constructor(map, isGlobe, actions) {
    [this.#map, this.#isGlobe, this.#actions] = [map, isGlobe, actions];
    PANES.forEach((name, index) => (map.createPane(name).style.zIndex = 400 + index));
    map.on("moveend", () => this.show(this.#items));
  }

  show(items) {
    this.#items = items;
    const [map, unused] = [this.#map, new Map(this.#shapes)];
    const middle = map.getCenter().lng;
    const put = (kind, item, make) => {
      const name = `${kind} ${item.key}`;
      const shape = this.#shapes.get(name) ?? this.#add(name, item, kind, make);
      unused.delete(name);
      return Object.assign(shape, { item });
    };
    const labelBoxes = [];
    for (const item of items) {
      // An item is drawn on the copy of the world that is nearest to the middle of the view.
      const turn = this.#isGlobe ? turnTowards(item.at[0], middle) : 0;
      const latLng = ([x, y]) => [y, x + turn];
      const at = latLng(item.at);
      const isFilled = item.shape === "outline" || item.shape === "circle";
      let area = null;
      if (item.rings) {
        area = put(isFilled ? "outline" : "cover", item, (options) => L.polygon([], options));
        if (area.rings !== item.rings || area.turn !== turn) area.setLatLngs(item.rings.map((ring) => ring.map(latLng)));
        Object.assign(area, { rings: item.rings, turn });
        const [top, bottom] = this.#rowsOf(area);
        area.getElement().classList.toggle("tiny", bottom - top < TINY_PX);
      }
      if (item.path) {
        put("path", item, (options) => L.polyline([], options))
          .setLatLngs(item.path.map(latLng))
          .setStyle({ weight: 1.5 + 3.5 * Math.sqrt(item.share) });
      }
      if (!(isFilled && area)) {
        const radius = 3.5 + (isFilled ? 8 : 3) * Math.sqrt(item.share);
        put("dot", item, (options) => L.circleMarker(at, options)).setLatLng(at).setRadius(radius);
      }
      const labelAt = isFilled && labelBoxes.length < MOST_LABELS && this.#placeLabel(item, at, area, labelBoxes);
      if (labelAt) put("label", item, (options) => label(item, labelAt, options)).setLatLng(labelAt);
    }
    // Heavy outlines go to the back, so that a small one inside another can be clicked.
    const heaviest = items.slice(0, MOST_RESTACKED).map((item) => this.#shapes.get(`outline ${item.key}`));
    if (heaviest.some((shape, index) => shape !== this.#heaviest[index])) {
      for (const shape of heaviest.toReversed()) shape?.bringToBack();
    }
    this.#heaviest = heaviest;
    for (const [name, shape] of unused) {
      shape.remove();
      this.#shapes.delete(name);
    }
    this.highlight(this.#highlighted);
  }

  highlight(keys) {
    this.#highlighted = keys;
    for (const shape of this.#shapes.values()) shape.getElement().classList.toggle("lit", keys.includes(shape.item.key));
  }

  #add(name, item, kind, make) {
    const pane = kind === "cover" ? "faint" : item.shape;
    const className = `mark ${kind} ${item.colour}${item.shape === "dot" ? " hollow" : ""}`;
    const shape = make({ pane, className, interactive: kind !== "cover", smoothFactor: 0.3 }).addTo(this.#map);
    shape.getElement().dataset.key = item.key;
    shape.on("click", () => this.#actions.choose(item.key));
    shape.on("mouseover", ({ latlng }) => {
      const lines = [shape.item.title, ...Object.entries(shape.item.facts()).slice(0, 1).map((fact) => fact.join(" "))];
      const text = element("div", {}, ...lines.map((line) => element("p", {}, line)));
      shape.tooltip = L.tooltip(latlng, { content: text, direction: "top", offset: [0, -8] }).openOn(this.#map);
      this.#actions.highlight(item.key);
    });
    shape.on("mouseout remove", () => shape.tooltip?.remove());
    shape.on("mouseout", () => this.#actions.highlight(null));
    this.#shapes.set(name, shape);
    return shape;
  }

  /** The pixel rows of an area's top and bottom. */
  #rowsOf(area) {
    const bounds = area.getBounds();
    return [bounds.getNorthWest(), bounds.getSouthEast()].map((corner) => this.#map.latLngToContainerPoint(corner).y);
  }

  /** Inside a large outline, or just above a small one. Null if it is out of view or overlaps. */
  #placeLabel(item, at, area, boxes) {
    const map = this.#map;
    const point = map.latLngToContainerPoint(at);
    const [top, bottom] = area ? this.#rowsOf(area) : [point.y - 5, point.y + 5];
    if (bottom - top < 1.25 * LABEL_HEIGHT_PX) point.y = top - LABEL_HEIGHT_PX / 2;
    const half = [5 + 4 * `${item.label}`.length, LABEL_HEIGHT_PX / 2];
    const box = L.bounds(point.subtract(half), point.add(half));
    if (!L.bounds([0, 0], map.getSize()).intersects(box) || boxes.some((other) => other.overlaps(box))) return null;
    boxes.push(box);
    return map.containerPointToLatLng(point);
  }
}

function label(item, at, { className }) {
  const icon = L.divIcon({ html: element("span", {}, `${item.label}`), className, iconSize: [0, 0] });
  return L.marker(at, { icon, keyboard: false });
}
