// Which part of the surface a view should hold. A box is [west, south, east, north].

const TAIL_SHARE = 0.03;

/** The multiple of 360 that brings longitude `x` nearest to `middle`. */
export const turnTowards = (x, middle) => 360 * Math.round((middle - x) / 360);

function boxOf(item, middle) {
  const shift = middle === null ? 0 : turnTowards(item.at[0], middle);
  const points = item.rings?.flat() ?? item.path ?? [item.at];
  return union(points.map(([x, y]) => [x + shift, y, x + shift, y]));
}

function union(boxes) {
  return boxes.reduce((a, b) => a.map((edge, side) => (side < 2 ? Math.min : Math.max)(edge, b[side])));
}

/** The longitude opposite the widest gap between items. A view of the world is cut down an ocean. */
function middleLongitude(items) {
  const longitudes = items.map((item) => item.at[0]).sort((a, b) => a - b);
  const gaps = longitudes.map((x, index) => (longitudes[index + 1] ?? longitudes[0] + 360) - x);
  const widest = gaps.reduce((best, gap, index) => (gap > gaps[best] ? index : best), 0);
  if (gaps[widest] >= 60) return longitudes[widest] + gaps[widest] / 2 - 180;
  const near = (cut) => longitudes.filter((x) => Math.abs(x + turnTowards(x, cut) - cut) < 25).length;
  return near(180) <= near(-30) ? 0 : 150;
}

export function boxOfAll(items, isGlobe) {
  const middle = isGlobe ? middleLongitude(items) : null;
  return union(items.map((item) => boxOf(item, middle)));
}

/** Leaves out the clusters that hold the outermost few percent of each model's points. */
export function boxOfMost(items, isGlobe) {
  const middle = isGlobe ? middleLongitude(items) : null;
  // Representatives lie where points are far apart, and not where they are many.
  const others = items.filter((item) => item.shape !== "cover");
  const byModel = Map.groupBy(others.length ? others : items, (item) => item.model);
  const most = union([...byModel.values()].map((each) => trimmedBox(each, middle)));
  const all = union(items.map((item) => boxOf({ ...item, rings: null }, middle)));
  const size = ([west, south, east, north]) => Math.max(east - west, north - south);
  return size(all) < 1.5 * size(most) ? union([all, most]) : most;
}

function trimmedBox(items, middle) {
  const boxes = items.map((item) => ({ edges: boxOf(item, middle), mass: item.mass }));
  const tail = TAIL_SHARE * items.reduce((sum, item) => sum + item.mass, 0);
  return [1, 1, -1, -1].map((inwards, side) => {
    let passed = 0;
    boxes.sort((a, b) => inwards * (a.edges[side] - b.edges[side]));
    return (boxes.find(({ mass }) => (passed += mass) >= tail) ?? boxes[0]).edges[side];
  });
}
