// Everything a user does becomes a change of address. The server draws the page from that alone.
(() => {
  let lastChosen = null;

  function go(search) {
    window.history.pushState({}, "", search);
    window.dispatchEvent(new CustomEvent("_dashprivate_pushstate"));
  }

  function setJson(query, key, value) {
    if (Object.keys(value).length) query.set(key, JSON.stringify(value));
    else query.delete(key);
  }

  const rnnbench = {
    address: () => ({ search: window.location.search, at: Date.now() }),

    choose(values, ids) {
      const index = ids.findIndex((id, i) => values[i] != null && values[i] !== id.was);
      if (index < 0) return;
      const query = new URLSearchParams(window.location.search);
      // Defaults follow the newest results, so a link names every choice on the page.
      ids.forEach((id, i) => query.set(id.param, values[i] ?? id.was));
      lastChosen = ids[index].param;
      go(`?${query}`);
    },

    refocus() {
      const name = lastChosen;
      lastChosen = null;
      if (name === null) return;
      setTimeout(() => document.querySelector(`.${CSS.escape(`param-${name}`)} input`)?.focus(), 100);
    },

    openPoint(clicks, figures) {
      const index = clicks.findIndex(Boolean);
      if (index < 0) return;
      const point = clicks[index].points[0];
      const trace = figures[index].data[point.curveNumber];
      if (!trace.meta) return;
      const own = trace.customdata?.[point.pointNumber];
      go(own ? `${trace.meta}&${own}` : trace.meta);
      window.scrollTo(0, 0);
    },

    openRow(cell) {
      if (cell) go(cell.rowId);
    },

    // The grid keeps itself up to date, so its state goes into the address without a new page.
    requestRows(request) {
      if (!request) throw window.dash_clientside.PreventUpdate;
      const query = new URLSearchParams(window.location.search);
      setJson(query, "where", request.filterModel);
      setJson(query, "sort", Object.fromEntries(request.sortModel.map((s) => [s.colId, s.sort])));
      window.history.replaceState({}, "", `?${query}`);
      return [{ search: `?${query}`, start: request.startRow, at: Date.now() }, `rows.csv?${query}`];
    },
  };

  window.dash_clientside = { ...window.dash_clientside, rnnbench };
})();
