// What needs no server: explanations, Copy, and charts by keyboard. The offline report has it too.
(() => {
  const on = (name, act) => document.addEventListener(name, act, true);

  function single(id, role) {
    const make = () => Object.assign(document.createElement("div"), { id, role });
    return document.getElementById(id) ?? document.body.appendChild(make());
  }

  let explained = null;

  function explain(target, text = target?.dataset.tip) {
    explained?.removeAttribute("aria-describedby");
    explained = text ? target : null;
    const tip = single("tip", "tooltip");
    tip.hidden = !text;
    if (!text) return;
    target.setAttribute("aria-describedby", "tip");
    tip.textContent = text;
    tip.style.left = "0";
    const [box, own] = [target, tip].map((element) => element.getBoundingClientRect());
    const above = box.top - own.height - 6;
    tip.style.left = `${Math.max(8, Math.min(box.left, innerWidth - own.width - 24))}px`;
    tip.style.top = `${above > 4 ? above : box.bottom + 6}px`;
  }

  const explainAt = (event) => explain(event.target.closest?.("[data-tip]"));
  on("mouseover", explainAt);
  on("focusin", (event) => (event.target.matches(":focus-visible, span") ? explainAt(event) : 0));
  on("focusout", () => explain(null));
  on("scroll", () => explained && explain(explained, single("tip").textContent));
  on("keydown", (event) => ["Escape", "Enter"].includes(event.key) && explain(null));

  on("click", async ({ target }) => {
    if (target.closest("a, button, input")) explain(null);
    if (!target.dataset?.copy) return;
    // The clipboard is closed to a page that came over plain HTTP from another host.
    getSelection().selectAllChildren(target.previousElementSibling);
    const written = navigator.clipboard?.writeText(target.dataset.copy).then(() => true, () => false);
    if (!((await written) || document.execCommand("copy"))) return;
    getSelection().removeAllRanges();
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  });

  // The command that accepts a finding ends in the reason, quoted for a shell.
  on("input", ({ target }) => {
    const button = target.closest(".accepting")?.querySelector("[data-copy]");
    if (!button) return;
    const start = button.dataset.copy.match(/^.*? --reason /s)[0];
    button.dataset.copy = `${start}'${target.value.replaceAll("'", "'\\''")}'`;
    button.previousElementSibling.lastChild.nodeValue = button.dataset.copy.slice(start.length - 1);
  });

  // Where a point leads. Only the traces that have `meta` lead anywhere.
  function linkOf(trace, point) {
    const own = trace.customdata?.[point];
    return trace.meta && (own ? `${trace.meta}&${own}` : trace.meta);
  }

  const cursors = new WeakMap();
  const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
  Object.assign(MOVES, { PageUp: [0, -20], PageDown: [0, 20], Home: [0, -1e9], End: [0, 1e9] });

  on("keydown", (event) => {
    const plot = event.target.matches(".chart") && event.target.querySelector(".js-plotly-plot");
    if (!plot?.data) return;
    const lines = plot.data.filter((t) => t.visible && t.hoverinfo !== "skip" && t.x.length);
    const cursor = cursors.get(event.target);
    if (event.key === "Enter" && lines[cursor?.line]) {
      window.rnnbench.go?.(linkOf(lines[cursor.line], cursor.point));
    }
    if (!MOVES[event.key] || !lines.length) return;
    event.preventDefault();
    // The first key shows the newest point of the first line.
    const [down, along] = cursor || event.key === "Home" ? MOVES[event.key] : [0, 0];
    const line = ((cursor?.line ?? 0) + down + lines.length) % lines.length;
    const trace = lines[line];
    const last = trace.x.length - 1;
    const point = Math.max(0, Math.min(last, (cursor?.point ?? last) + along));
    cursors.set(event.target, { line, point });
    const shown = { curveNumber: plot.data.indexOf(trace), pointNumber: point };
    Plotly.Fx.hover(plot, [shown], `x${trace.yaxis ?? "y"}`);
    const told = [trace.hovertext].flat()[point] ?? `${trace.x[point]}: ${trace.y[point]}`;
    const said = `${trace.name ?? ""} ${told}`.replaceAll("<br>", ", ");
    const { body } = new DOMParser().parseFromString(said, "text/html");
    single("spoken", "status").textContent = body.textContent;
  });

  on("focusout", ({ target }) => {
    const plot = target.matches(".chart") && target.querySelector(".js-plotly-plot");
    if (plot?.data) Plotly.Fx.unhover(plot);
  });

  window.rnnbench = { explain, linkOf };
})();
