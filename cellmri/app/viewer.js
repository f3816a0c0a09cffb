// The browser's half of the viewer (14_viewer). It shows what Python drew, and reports clicks and keys.

const MOVES = ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "Escape"];

function render({ model, el }) {
  el.innerHTML = `
    <div class="cellmri-viewer" tabindex="0" data-lm-suppress-shortcuts="true">
      <div class="buttons"></div>
      <p><span class="status"></span> <b class="note" role="status"></b></p>
      <div class="panels">
        <div>
          <div class="stage"></div>
          <label><input type="range" min="0"> <span class="where"></span></label>
          <small>← → frame, ↑ ↓ slice, drag to move, wheel to zoom</small>
        </div>
        <div class="side"></div>
      </div>
    </div>`;
  const root = el.firstElementChild;
  const part = (selector) => root.querySelector(selector);
  const [stage, slider, buttons] = [part(".stage"), part("input"), model.get("buttons")];

  function send(message) {
    root.setAttribute("aria-busy", "true");
    root.focus({ preventScroll: true });
    model.send(message);
  }

  for (const [key, label] of Object.entries(buttons)) {
    const button = part(".buttons").appendChild(document.createElement("button"));
    button.textContent = `${label} (${key})`;
    button.onclick = () => send({ key });
  }
  root.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in buttons || MOVES.includes(event.key))) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat || !root.hasAttribute("aria-busy")) send({ key: event.key });
  };
  slider.onchange = () => send({ frame: Number(slider.value) });
  part(".side").onclick = ({ target }) => target.dataset.row && send({ row: Number(target.dataset.row) });

  // A press that ends where it began is a click. Any other drags the picture.
  const place = (event) =>
    new DOMPoint(event.clientX, event.clientY).matrixTransform(stage.firstElementChild.getScreenCTM().inverse());
  let pressed;
  stage.onpointerdown = (event) => (pressed = event.button === 0 ? event : undefined);
  stage.onpointerup = (event) => {
    if (!pressed) return;
    const [from, to] = [place(pressed), place(event)];
    const dragged = Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > 5;
    pressed = undefined;
    send(dragged ? { pan: [from.y - to.y, from.x - to.x] } : { click: [to.y, to.x] });
  };
  stage.onwheel = (event) => {
    if (!root.contains(document.activeElement)) return; // The notebook is being scrolled.
    event.preventDefault();
    if (!root.hasAttribute("aria-busy")) send({ zoom: event.deltaY > 0 ? 1.4 : 1 / 1.4 });
  };

  function show() {
    const shown = model.get("shown");
    stage.innerHTML = shown.scene;
    part(".side").innerHTML = shown.side;
    for (const name of ["status", "note", "where"]) part(`.${name}`).textContent = shown[name];
    slider.max = shown.frames - 1;
    slider.value = shown.t;
    root.removeAttribute("aria-busy");
  }
  model.on("change:shown", show);
  show();
}

export default { render };
