// Shows a view, and shows it again when the way to draw it changes.

let shownView = null;

function render(view = shownView) {
  if (!view) return;
  shownView = view;
  find("main").hidden = false;
  document.body.classList.toggle("frozen", Boolean(view.frozen));
  showStatus(view);
  showEvaluation(view);
  showTables(view);
  showTimelines(view);
  showReliability("reliability", view.learned?.reliability ?? []);
  showPairs(view.learned?.fields, view.learned?.pairs);
}

addEventListener("resize", () => shownView && showPairs(shownView.learned?.fields, shownView.learned?.pairs));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => render());
find("#pairs input").addEventListener("change", () => render());
