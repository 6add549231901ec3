// The side panel's summary and its lists, of which one is shown at a time.

import * as address from "./address.js";
import { $, element, setText } from "./dom.js";
import { Table } from "./table.js";
import { about, count, guarantee, pointNoun } from "./words.js";

export class Panel {
  #actions;
  #scene;
  #lists = [];
  #selectedKey = null;
  #table = null;
  #tableName = null;

  constructor(actions) {
    this.#actions = actions;
  }

  clear() {
    $("#results").hidden = true;
    for (const part of ["#list", "#tabs", "#points", "#about"]) $(part).replaceChildren();
    this.#table = this.#tableName = null;
  }

  show(scene, lists, selectedKey) {
    [this.#scene, this.#lists, this.#selectedKey] = [scene, lists, selectedKey];
    $("#results").hidden = false;
    $("#save-geojson").hidden = scene.surface !== "globe";
    setText($("#points"), count(scene.points));
    setText($("#points-unit"), `live ${pointNoun(scene)}${scene.points === 1 ? "" : "s"}`);
    setText($("#about"), about(scene));
    this.#showList();
  }

  /** Opens the list that has `item`, and scrolls to its row. */
  reveal(item) {
    this.#open(item.model);
    this.#table.reveal(item.key);
  }

  #open(name) {
    address.write({ list: name });
    this.#showList();
  }

  #showList() {
    const lists = this.#lists;
    const named = (name) => lists.find((each) => each.name === name);
    const list = named(address.read("list")) ?? named(this.#tableName) ?? lists.find(({ items }) => items.length) ?? lists[0];
    if (!list) return;
    if (list.name !== this.#tableName) {
      [this.#table, this.#tableName] = [new Table(this.#actions), list.name];
      $("#list").replaceChildren(this.#table.node);
    }
    this.#table.show(list, this.#selectedKey);
    this.#showTabs();
    setText($("#explanation"), list.text);
    $("#proof").hidden = list.shape !== "cover" || !list.items.length;
    if ($("#proof").hidden) return;
    guarantee(this.#scene[list.name], this.#scene).forEach((text, index) => setText($("#proof").children[index], text));
  }

  #showTabs() {
    const tabs = $("#tabs");
    if ([...tabs.children].map((tab) => tab.name).join() !== this.#lists.map((list) => list.name).join()) {
      const tab = ({ name, title }) => element("button", { name, onclick: () => this.#open(name) }, title, element("span"));
      tabs.replaceChildren(...this.#lists.map(tab));
    }
    this.#lists.forEach(({ name, items }, index) => {
      tabs.children[index].ariaPressed = name === this.#tableName;
      setText(tabs.children[index].lastChild, count(items.length));
    });
  }
}
