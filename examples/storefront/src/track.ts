// The only script in the browser. It holds tokens, and no key.
const { trackUrl } = document.body.dataset;

function report(listing: HTMLElement, event: "impression" | "click"): void {
  // A beacon outlives the page, so a click need not delay the link.
  navigator.sendBeacon(trackUrl!, JSON.stringify({ token: listing.dataset.token, event }));
}

const SEEN = 0.5; // of a listing's area
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, intersectionRatio } of entries) {
      if (intersectionRatio < SEEN) continue;
      observer.unobserve(target);
      report(target as HTMLElement, "impression");
    }
  },
  { threshold: SEEN },
);

const MIDDLE_BUTTON = 1; // opens the link in a new tab
for (const listing of document.querySelectorAll<HTMLElement>("[data-token]")) {
  observer.observe(listing);
  listing.addEventListener("click", () => report(listing, "click"));
  listing.addEventListener("auxclick", ({ button }) => {
    if (button === MIDDLE_BUTTON) report(listing, "click");
  });
}
