// Boxes on a picture, in the picture's own pixels. A drag draws a box, moves one, or pulls the chosen one's corner.

import { el, svg } from "./dom.js";

const GRIP_PX = 9;
const LEAST = 2;

// What lies in and around a box of the open editor, enlarged and with nothing drawn over it.
export function closeUp([x0, y0, x1, y1]) {
  const side = Math.max(48, 1.5 * (x1 - x0), 1.5 * (y1 - y0));
  return svg("svg", { class: "close-up", viewBox: [(x0 + x1 - side) / 2, (y0 + y1 - side) / 2, side, side].join(" ") },
    svg("use", { href: "#frame" }));
}

// `boxes` are { label, box }, and are changed in place. `changed` is called after each drag.
export function editor({ frame, width, height }, boxes, { newLabel, changed, loaded }) {
  const marks = svg("g");
  const canvas = svg("svg", { id: "canvas", class: "canvas", viewBox: `0 0 ${width} ${height}` },
    svg("image", { id: "frame", href: frame, width, height, onload: loaded }), marks);
  const node = el("div", { class: "viewport" }, canvas);
  let chosen = null, drag = null, zoom = 1;

  const onScreen = (px) => px / (canvas.getScreenCTM()?.a || 1);
  const within = (value, low, high) => Math.min(Math.max(value, low), high);

  function at(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
    return [within(x, 0, width), within(y, 0, height)];
  }

  function redraw() {
    const unit = onScreen(1);
    marks.replaceChildren(...boxes.flatMap((marked) => {
      const [x0, y0, x1, y1] = marked.box, right = x0 > width / 2;
      return [
        svg("rect", { class: marked === chosen ? "box chosen" : "box", x: x0, y: y0, width: x1 - x0, height: y1 - y0 }),
        svg("text", { x: right ? x1 : x0, y: y0 > 24 * unit ? y0 - 7 * unit : y1 + 20 * unit, "font-size": 16 * unit, "text-anchor": right ? "end" : "start" }, marked.label),
        ...(marked === chosen ? [[x0, y0], [x1, y1], [x0, y1], [x1, y0]].map(([cx, cy]) => svg("circle", { cx, cy, r: 3 * unit })) : []),
      ];
    }));
  }

  const stretch = (marked, [ax, ay]) => ([x, y]) => {
    marked.box = [Math.min(ax, x), Math.min(ay, y), Math.max(ax, x), Math.max(ay, y)];
  };

  const slide = (marked, [ax, ay], [x0, y0, x1, y1] = marked.box) => ([x, y]) => {
    const dx = within(x - ax, -x0, width - x1), dy = within(y - ay, -y0, height - y1);
    marked.box = [x0 + dx, y0 + dy, x1 + dx, y1 + dy];
  };

  // The corner across from the one at the pointer, if the pointer is at one.
  function anchor([x, y], [x0, y0, x1, y1]) {
    const [[nearX, farX], [nearY, farY]] = [x < (x0 + x1) / 2 ? [x0, x1] : [x1, x0], y < (y0 + y1) / 2 ? [y0, y1] : [y1, y0]];
    return Math.hypot(x - nearX, y - nearY) < onScreen(GRIP_PX) && [farX, farY];
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    const point = at(event), [x, y] = point, fixed = chosen && anchor(point, chosen.box);
    const under = boxes.findLast(({ box: [x0, y0, x1, y1] }) => x >= x0 && x <= x1 && y >= y0 && y <= y1);
    if (!fixed) chosen = under && !event.shiftKey ? under : boxes[boxes.push({ label: newLabel(), box: [x, y, x, y] }) - 1];
    drag = fixed ? stretch(chosen, fixed) : chosen === under ? slide(chosen, point) : stretch(chosen, point);
    canvas.setPointerCapture(event.pointerId);
    redraw();
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) return;
    drag(at(event));
    redraw();
  });
  canvas.addEventListener("lostpointercapture", () => {
    const [x0, y0, x1, y1] = chosen.box;
    drag = null;
    if (x1 - x0 < LEAST || y1 - y0 < LEAST) remove(chosen);
    else changed();
  });
  new ResizeObserver(redraw).observe(canvas);

  function remove(marked) {
    boxes.splice(boxes.indexOf(marked), 1);
    if (chosen === marked) chosen = null;
    redraw();
    changed();
  }

  // Brings the chosen box, or else the first, to the middle.
  function show(marked, times = zoom) {
    [chosen, zoom] = [marked ?? chosen, within(times, 1, 8)];
    canvas.style.width = canvas.style.height = `${100 * zoom}%`;
    const [x0, y0, x1, y1] = (chosen ?? boxes[0])?.box ?? [0, 0, width, height];
    const middle = new DOMPoint((x0 + x1) / 2, (y0 + y1) / 2).matrixTransform(canvas.getScreenCTM());
    const port = node.getBoundingClientRect();
    node.scrollBy(middle.x - port.x - port.width / 2, middle.y - port.y - port.height / 2);
    redraw();
  }

  return { node, redraw, remove, show, zoomBy: (factor) => show(null, zoom * factor) };
}
