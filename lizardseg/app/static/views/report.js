// The report as it stands, and the files that go with it.
import { $, element } from "../dom.js";
import { showNotice, showScreen } from "../frame.js";
import { status } from "../server.js";
import { ifCounted, showUncounted } from "./review.js";

export const reportView = {
  open: () => showNotice("none", "Bringing the report up to date…"),
  load: () => ifCounted("report"),

  draw(files) {
    if (!files) return showUncounted();
    const { path, error } = status.report;
    if (error)
      return showNotice("none", `Your answers are saved, but the report could not be brought up to date.\n${error}`, [
        "Try again",
        () => location.reload(),
      ]);
    showScreen("report", `The report follows your answers. It is saved as ${path}`);
    $("report").contentWindow.location.replace("files/report.html");
    const link = (name) => element("a", { className: "button", href: `files/${name}`, download: name }, `↓ ${name}`);
    $("downloads").replaceChildren(
      element("a", { className: "button", href: "files/report.html", target: "_blank" }, "Open in a tab, to print"),
      ...files.map(link),
    );
  },
};
