// Everything a user does becomes a change of address. The server draws the page from that alone.
(() => {
  const on = (name, act) => document.addEventListener(name, act, true);
  const visited = {}; // each view's last address
  let showing = null; // the address of what is on the page
  let chosen = false; // whether the next address comes from a picker
  let focused = null; // the `data-focus` of what last had the focus
  let typed = 0; // when the user last typed

  const viewOf = (search) => new URLSearchParams(search).get("view") ?? "overview";
  const grid = () => document.querySelector(".ag-root") && window.dash_ag_grid.getApi("grid");

  function go(search, stay = false) {
    if (!search) return;
    window.dash_clientside.set_props("url", { href: new URL(search, location).href });
    if (!stay) window.scrollTo(0, 0);
  }

  // Names what is shown in full, with no new page and no new entry in the browser's history.
  function settle(search) {
    history.replaceState({}, "", search === "?" ? location.pathname : search);
    showing = visited[viewOf(search)] = location.search;
    window.dash_clientside.set_props("url", { href: location.href, search: location.search });
  }

  function setJson(query, key, value) {
    if (Object.keys(value).length) query.set(key, JSON.stringify(value));
    else query.delete(key);
  }

  // A filter that is still being typed has not reached the address yet.
  function download() {
    const wait = typed + 400 - Date.now();
    if (wait > 0) return setTimeout(download, wait);
    const query = new URLSearchParams(location.search);
    setJson(query, "where", grid().getFilterModel());
    Object.assign(document.createElement("a"), { href: `rows.csv?${query}`, download: "" }).click();
  }

  function rowAt(target) {
    const row = target.closest(".ag-row");
    return row && grid().getDisplayedRowAtIndex(Number(row.getAttribute("row-index")))?.data;
  }

  const openRow = (target) => go(rowAt(target)?.link);

  on("click", (event) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    const link = event.target.closest('a[href^="?"], #download');
    if (link) event.preventDefault();
    if (link?.id === "download") download();
    else if (link && !link.ariaCurrent) go(link.getAttribute("href"));
    else if (event.target.closest(".opens")) openRow(event.target);
    else go(event.target.closest("[data-go]")?.dataset.go, true);
  });
  on("dblclick", ({ target }) => openRow(target));
  on("keydown", ({ key, target }) => key === "Enter" && openRow(target));
  on("input", () => (typed = Date.now()));
  on("focusin", ({ target }) => (focused = target.closest("[data-focus]")?.dataset.focus));
  on("pointerdown", ({ target }) => target.closest("[role=option]") || (focused = null));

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

  function refocus(tries) {
    if (document.activeElement === document.body && focused) {
      const place = document.querySelector(`[data-focus="${CSS.escape(focused)}"]`);
      (place?.querySelector("input") ?? place)?.focus({ preventScroll: true });
    }
    if (tries) requestAnimationFrame(() => refocus(tries - 1));
  }

  const callbacks = {
    address() {
      const { no_update, callback_context } = window.dash_clientside;
      const news = callback_context.triggered.some((one) => one.prop_id === "revision.data");
      if (location.search === showing) {
        if (!news) return no_update;
        if (grid()) return grid().refreshInfiniteCache() ?? no_update;
      }
      const asked = { search: location.search, chosen, visited: { ...visited }, at: Date.now() };
      showing = null;
      chosen = false;
      return asked;
    },

    arrive({ asked, settled }) {
      if (asked === location.search) settle(settled || "?");
      refocus(20);
    },

    choose(values, ids) {
      const changed = [...ids.keys()].filter((i) => values[i] != null && values[i] !== ids[i].was);
      if (!changed.length) return;
      const query = new URLSearchParams(location.search);
      for (const i of changed) query.set(ids[i].param, values[i]);
      query.delete("page");
      chosen = true;
      go(`?${query}`, true);
    },

    openPoint(clicks, figures) {
      const index = clicks.findIndex(Boolean);
      if (index < 0) return;
      const { curveNumber, pointNumber } = clicks[index].points[0];
      go(window.rnnbench.linkOf(figures[index].data[curveNumber], pointNumber));
    },

    // Close up, plotly would put ticks between the commits, where there is no label for them.
    keepLabels() {
      for (const plot of document.querySelectorAll(".js-plotly-plot")) {
        const { labelalias, range, tickmode } = plot.layout?.xaxis ?? {};
        if (!labelalias || !range) continue;
        const wanted = range[1] - range[0] < 4 ? "linear" : "auto";
        if (wanted !== tickmode) Plotly.relayout(plot, { "xaxis.dtick": 1, "xaxis.tickmode": wanted });
      }
    },

    // The grid keeps itself up to date, so its state goes into the address without a new page.
    requestRows(request) {
      if (!request || viewOf(location.search) !== "data") return window.dash_clientside.no_update;
      const query = new URLSearchParams(location.search);
      setJson(query, "where", request.filterModel);
      setJson(query, "sort", Object.fromEntries(request.sortModel.map((s) => [s.colId, s.sort])));
      if (showing !== null) settle(`?${query}`);
      return { search: `?${query}`, start: request.startRow, at: Date.now() };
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

  window.rnnbench.go = go;
  window.dash_clientside = { ...window.dash_clientside, rnnbench: callbacks };
  window.dashMantineFunctions = { matching };
})();
