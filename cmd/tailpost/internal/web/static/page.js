// The small comforts that the server cannot give a page: local times, keys, and buttons that are pressed once.

// localize shows a time in the viewer's zone, with its date unless that is today.
export function localize(time) {
  const at = new Date(time.dateTime);
  const format = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  if (at.toDateString() !== new Date().toDateString()) {
    Object.assign(format, { year: "numeric", month: "short", day: "numeric" });
  }
  if (time.closest(".timeline")) {
    format.fractionalSecondDigits = 3;
  }
  time.title = time.dateTime;
  time.textContent = at.toLocaleString([], format);
}

// decorate finishes a page's content as the server has sent it.
export function decorate(main) {
  document.title = `${main.querySelector("h1").textContent} · Tailpost`;
  for (const time of main.querySelectorAll("time")) {
    localize(time);
  }
  for (const command of main.querySelectorAll(".finding code")) {
    command.tabIndex = 0;
  }
}

// watchKeyboard has "/" go to the search field, and selects a cure's command when it gets the focus, to be copied.
export function watchKeyboard() {
  addEventListener("keydown", (event) => {
    const isShortcut = event.key === "/" && !event.ctrlKey && !event.metaKey;
    if (isShortcut && !event.target.matches("input")) {
      event.preventDefault();
      document.getElementById("search").select();
    }
  });
  document.addEventListener("focusin", (event) => {
    if (event.target.matches("code")) {
      getSelection().selectAllChildren(event.target);
    }
  });
}

// watchForms posts a confirmation once. Behind a load balancer, a second post might reach another relay.
export function watchForms() {
  const button = document.querySelector("form.confirm button");
  if (button === null) {
    return;
  }
  button.form.addEventListener("submit", (event) => {
    if (button.ariaDisabled) {
      event.preventDefault();
    }
    button.ariaDisabled = "true";
  });
  // The browser's Back button may bring the page back as it was left.
  addEventListener("pageshow", (event) => {
    if (event.persisted) {
      button.ariaDisabled = null;
    }
  });
}
