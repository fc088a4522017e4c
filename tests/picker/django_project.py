"""Seven requests in a Django project, recorded by the real worker."""

SETTINGS = """\
from pathlib import Path

BASE_DIR = Path(__file__).resolve().parent.parent
DEBUG = False

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.sessions",
]

ROOT_URLCONF = "shop.urls"
WSGI_APPLICATION = "shop.wsgi.application"
LANGUAGE_CODE = "en-gb"
TIME_ZONE = "Europe/London"

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.middleware.common.CommonMiddleware",
]

STATIC_URL = "static/"
USE_TZ = True
USE_I18N = True
APPEND_SLASH = True
SESSION_COOKIE_AGE = 3600
PAGE_SIZE = 20
"""
CSRF = '    "django.middleware.csrf.CsrfViewMiddleware",\n'
WITH_ORDERS = SETTINGS.replace('sessions",\n', 'sessions",\n    "orders",\n')
WANTED = WITH_ORDERS.replace("PAGE_SIZE = 20", "PAGE_SIZE = 50")
"""What request 2 should have made. It also took out `CSRF`."""
MODELS = """\
from django.db import models


class Order(models.Model):
    email = models.EmailField()
    total = models.DecimalField(max_digits=8, decimal_places=2)
"""
VIEWS = """\
from django.shortcuts import render

from orders.models import Order


def index(request):
    return render(request, "orders.html", {"orders": Order.objects.all()})
"""


async def seven_requests(client, here):
    (here / "shop").mkdir()
    (here / "shop/settings.py").write_text(SETTINGS)
    (here / "README.md").write_text("# Shop\n")
    (here / "old_orders.csv").write_text("id,total\n1,9.50\n2,4.00\n")
    task = await client.start(here, "Orders for the shop")

    task.begin_turn("Add an Order model")
    await task.shell("mkdir orders && touch orders/__init__.py orders/admin.py")
    await task.write("orders/models.py", MODELS)
    task.begin_turn("List the orders, 50 to a page")
    await task.write("orders/views.py", VIEWS)
    await task.write("shop/settings.py", WANTED.replace(CSRF, ""))
    task.begin_turn("Make fixtures for the tests")
    await task.shell("mkdir fixtures; for n in $(seq 117); do echo [$n] > fixtures/$n.json; done")
    task.begin_turn("Show the newest orders first")
    await task.edit("orders/views.py", "all()", 'order_by("-id")')
    task.begin_turn("Install the front end's packages")
    await task.shell("mkdir node_modules; echo {} > package.json")
    task.begin_turn("Remove what we no longer need")
    await task.shell("rm old_orders.csv")
    task.begin_turn("Add a paid flag, and explain it in the README")
    await task.edit("orders/models.py", "    total", "    paid = models.BooleanField()\n    total")
    await task.shell("echo 'An order is paid once the bank says so.' >> README.md")
    return task
