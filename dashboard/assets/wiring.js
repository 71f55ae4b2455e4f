// Everything a user does becomes a change of address. Dash's router opens the address's page, and
// that page's callback draws it from the address alone. A choice within a page only draws it again.
(() => {
  const on = (name, act) => document.addEventListener(name, act, true);
  const set = (id, data) => window.dash_clientside.set_props(id, { data });
  const skip = () => window.dash_clientside.no_update;
  const here = () => location.pathname + location.search;
  const main = () => document.querySelector("main[data-view]");
  const grid = () => document.querySelector(".ag-root") && window.dash_ag_grid.getApi("grid");

  const places = new Map(); // by address, the scroll and the focus with which it was left
  const lastAt = new Map(); // by path, its last address
  let views = []; // those that were opened, the newest last
  let path = location.pathname; // of the page that is open
  let showing = null; // the address of what is drawn
  let revision = null; // of the results that are drawn
  let chosen = false; // whether the next address comes from a picker
  let returning = false; // whether the next address is to look as it was left
  let focused = null; // a selector for what last had the focus
  let typed = 0; // when the user last typed

  history.scrollRestoration = "manual";

  function leave(isReturn) {
    if (showing) places.set(showing, { scroll: scrollY, focused, inGrid: placeInGrid() });
    showing = null;
    returning = isReturn;
    if (location.pathname === path) return main() && set(`moved-${main().dataset.view}`, Date.now());
    path = location.pathname;
    focused = null;
    scrollTo(0, 0);
    dispatchEvent(new PopStateEvent("popstate")); // which is what the router listens to
  }

  function go(href, isReturn = false) {
    const target = href && new URL(href, location);
    if (!target || target.href === location.href) return;
    history.pushState({}, "", target);
    leave(isReturn);
  }

  addEventListener("popstate", (event) => {
    if (!event.isTrusted) return;
    event.stopImmediatePropagation();
    leave(true);
  });

  function withChanges(changes) {
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(changes)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    return `?${query}`;
  }

  const json = (value) => (Object.keys(value).length ? JSON.stringify(value) : "");

  // Names what is drawn in full, with no new entry in the browser's history.
  function settle(search) {
    history.replaceState({}, "", location.pathname + (search === "?" ? "" : search));
    showing = here();
    lastAt.set(path, showing);
  }

  // A filter that is still being typed has not reached the link yet.
  function download() {
    const wait = typed + 400 - Date.now();
    if (wait > 0) return setTimeout(download, wait);
    const href = `rows.csv${withChanges({ where: json(grid().getFilterModel()) })}`;
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  }

  function rowAt(target) {
    const row = target.closest(".ag-row");
    return row && grid().getDisplayedRowAtIndex(Number(row.getAttribute("row-index")))?.data;
  }

  const openRow = (target) => go(rowAt(target)?.link);

  function noteFocus(target) {
    if (!target.closest("main")) return;
    const named = target.closest("[data-focus], a[href]");
    const attribute = named?.dataset.focus ? "data-focus" : "href";
    focused = named && `[${attribute}="${CSS.escape(named.getAttribute(attribute))}"]`;
  }

  on("click", (event) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    const link = event.target.closest("a[href]:not([target])");
    const changes = event.target.closest("[data-set]")?.dataset.set;
    if (link) event.preventDefault();
    if (link || changes) noteFocus(event.target); // it may have had the focus already
    if (link?.id === "download") download();
    else if (link?.dataset.back) go(lastAt.get(link.pathname) ?? link.href, true);
    else if (link) go(link.href);
    else if (changes) go(withChanges(JSON.parse(changes)));
    else if (event.target.closest(".opens")) openRow(event.target);
  });
  on("keydown", ({ key, target }) => key === "Enter" && openRow(target));
  on("input", () => (typed = Date.now()));
  on("pointerdown", ({ target }) => target.closest("[role=option], nav") || (focused = null));
  on("focusin", ({ target }) => noteFocus(target));

  // Typing into a picker replaces its value.
  on("beforeinput", ({ target }) => {
    if (target.value === target.closest(".picker")?.dataset.shown) target.select();
  });

  // Mantine forgets which option is marked, if it was typing that opened the list.
  on("keydown", (event) => {
    const list = event.key === "Enter" && event.target.closest(".picker input")?.getAttribute("aria-controls");
    const marked = list && document.getElementById(list)?.querySelector("[data-combobox-selected]");
    if (!marked) return;
    event.stopPropagation();
    marked.click();
  });

  for (const name of ["mouseover", "focusin"]) {
    document.addEventListener(name, ({ target }) => {
      const cell = target.closest(".ag-cell");
      const row = cell && rowAt(cell);
      if (row) window.rnnbench.explain(cell, row.tips[cell.getAttribute("col-id")]);
    });
  }

  function placeInGrid() {
    if (!grid()) return null;
    const cell = grid().getFocusedCell();
    const top = Math.round(grid().getVerticalPixelRange().top / grid().getGridOption("rowHeight"));
    return { top, cell: cell && [cell.rowIndex, cell.column.getId()] };
  }

  // Its rows come after the page does.
  function restoreGrid(address, place, tries) {
    if (showing !== address || !tries) return;
    if (grid()?.getDisplayedRowCount() > place.top) {
      grid().ensureIndexVisible(place.top, "top");
      if (grid().getDisplayedRowAtIndex(place.top)?.data) {
        // A cell takes the focus only once it is drawn.
        return place.cell && requestAnimationFrame(() => grid()?.setFocusedCell(...place.cell));
      }
    }
    setTimeout(restoreGrid, 50, address, place, tries - 1);
  }

  // The page's parts appear over several frames.
  function restore(address, place, frames) {
    if (showing !== address || !main()) return;
    if (place.focused && (place.takesFocus || document.activeElement === document.body)) {
      const found = main().querySelector(place.focused);
      (found?.querySelector("input") ?? found)?.focus({ preventScroll: true });
      place.takesFocus &&= !found;
    }
    if (place.scroll !== undefined) scrollTo(0, place.scroll);
    if (place.scroll === scrollY && !main().querySelector(".waiting")) delete place.scroll;
    const heading = main().querySelector("h1, h2")?.textContent;
    document.title = [heading, main().dataset.title, "rnnbench"].filter(Boolean).join(" · ");
    if (frames) requestAnimationFrame(() => restore(address, place, frames - 1));
  }

  const callbacks = {
    ask(_, newest) {
      if (showing === here()) {
        if (newest === revision) return skip();
        if (grid()) return grid().refreshInfiniteCache() ?? skip();
      }
      return { path, search: location.search, chosen, at: Date.now() };
    },

    arrive(drawn) {
      if (drawn?.asked.path !== path || drawn.asked.search !== location.search) return;
      revision = drawn.revision;
      settle(drawn.settled || "?");
      const left = returning && places.get(showing);
      restore(showing, left ? { ...left, takesFocus: true } : { focused }, 30);
      if (left?.inGrid) restoreGrid(showing, left.inGrid, 200);
      chosen = returning = false;
      const { view } = main().dataset;
      if (view !== views.at(-1)) set("visited", (views = [...views.filter((v) => v !== view), view]));
    },

    choose(values, ids) {
      const changed = [...ids.keys()].filter((i) => values[i] != null && values[i] !== ids[i].was);
      if (!changed.length) return;
      chosen = true;
      const choices = Object.fromEntries(changed.map((i) => [ids[i].param, values[i]]));
      go(withChanges({ ...choices, page: "", zoom: "" }));
    },

    openPoint(clicks, figures) {
      const index = clicks.findIndex(Boolean);
      if (index < 0) return;
      const { curveNumber, pointNumber } = clicks[index].points[0];
      go(window.rnnbench.linkOf(figures[index].data[curveNumber], pointNumber));
    },

    // A drag gives the ends of ranges one by one. A double click gives whole ones, or none.
    zoom() {
      const { triggered, triggered_id } = window.dash_clientside.callback_context;
      const event = triggered[0]?.value ?? {};
      const axes = Object.keys(event).flatMap((key) => key.match(/^([xy]axis\d?)\.(auto)?range/)?.[1] ?? []);
      if (!axes.length || triggered.length > 1) return;
      const zooms = JSON.parse(new URLSearchParams(location.search).get("zoom") ?? "{}");
      const plot = document.querySelector(`[data-focus="${triggered_id.chart}"] .js-plotly-plot`);
      if (Object.keys(event).some((key) => /range\[/.test(key))) {
        const ranges = axes.map((axis) => [axis, plot.layout[axis].range.map((end) => +end.toPrecision(6))]);
        zooms[triggered_id.chart] = { ...zooms[triggered_id.chart], ...Object.fromEntries(ranges) };
      } else delete zooms[triggered_id.chart];
      go(withChanges({ zoom: json(zooms) }));
    },

    // The grid keeps itself up to date, so its state goes into the address without a new drawing.
    requestRows(request) {
      if (!request || main()?.dataset.view !== "data") return skip();
      const sort = Object.fromEntries(request.sortModel.map((s) => [s.colId, s.sort]));
      const search = withChanges({ where: json(request.filterModel), sort: json(sort) });
      if (showing !== null) settle(search);
      return { search, start: request.startRow, at: Date.now() };
    },
  };

  // A picker's options that hold all the typed words. A hash of any length finds its commit.
  function matching({ options, search }) {
    const words = search.toLowerCase().split(/\s+/).filter(Boolean);
    const holds = ({ value, label }, word) =>
      `${value} ${label}`.toLowerCase().includes(/^[0-9a-f]{13,}$/.test(word) ? word.slice(0, 12) : word);
    const found = options.filter((option) => words.every((word) => holds(option, word)));
    const more = { value: "", label: `Type to search ${found.length - 100} more`, disabled: true };
    return found.length > 101 ? [...found.slice(0, 100), more] : found;
  }

  // A cell of the grid that loses its middle where it doesn't fit.
  function Cut({ value = "" }) {
    const span = (text) => React.createElement("span", null, text);
    const end = String(value).length > 20 ? 10 : 0;
    if (!end) return value;
    const style = { "--end": `${end}ch` };
    return React.createElement("span", { className: "cut", style }, span(value.slice(0, -end)), span(value.slice(-end)));
  }

  window.rnnbench.go = go;
  window.dash_clientside = { ...window.dash_clientside, rnnbench: callbacks };
  window.dashMantineFunctions = { matching };
  window.dashAgGridComponentFunctions = { Cut };
})();
